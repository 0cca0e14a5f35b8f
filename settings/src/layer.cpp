#include "layer.h"

#include <algorithm>
#include <utility>

#include "read_value.h"

namespace tensortap::detail {
namespace {

using Reach = Assignment::Reach;

class LayerReader {
 public:
  explicit LayerReader(When when) : when_(when) {}

  Layer read(const Value& mapping, const Place& place) && {
    if (!mapping.is_null()) read_group({}, "", mapping, place);
    return std::move(layer_);
  }

 private:
  struct Target {
    Reach reach = Reach::global;
    std::string mode{};
  };

  // NOLINTBEGIN(misc-no-recursion): only as deep as the keys of the table
  void read_group(const Target& target, const std::string& prefix, const Value& mapping,
                  const Place& place) {
    if (!mapping.is_object()) place.reject(mapping, "a mapping of keys to values");
    for (auto entry = mapping.begin(); entry != mapping.end(); ++entry) {
      read_key(target, prefix + entry.key(), entry.value(), place.key(entry.key()));
    }
  }

  void read_key(const Target& target, const std::string& key, const Value& value,
                const Place& place) {
    if (target.reach == Reach::global && key == "modes") {
      if (value.is_null()) return remove_overrides({Reach::each_mode});
      return read_group(target, "modes.", value, place);
    }
    if (target.reach == Reach::global && key.starts_with("modes.")) {
      return read_mode(std::string_view(key).substr(6), value, place);
    }
    if (!is_known(key)) fail_unknown(key, place);
    for (const Setting& setting : all_settings()) {
      if (setting.key == key) return assign(target, setting, value, place);
    }
    if (!value.is_null()) return read_group(target, key + ".", value, place);
    for (const Setting& setting : all_settings()) {
      const bool can_be_set = target.reach == Reach::global || setting.changes != Changes::never;
      if (is_under(setting, key) && can_be_set) assign(target, setting, value, place);
    }
  }

  void read_mode(std::string_view text, const Value& value, const Place& place) {
    ModeKey parts = split_mode_key(text);
    // Over whole settings, even "eval.run" is a mode's name.
    if (value.is_object() && !value.empty() && is_known(value.begin().key())) parts = {text, ""};
    const std::size_t dot = text.find('.');
    if (parts.key.empty() && !value.is_object() && !value.is_null() &&
        dot != std::string_view::npos) {
      fail_unknown(text.substr(dot + 1), place);
    }
    check_text(parts.mode, place);
    const Target target{Reach::one_mode, std::string(parts.mode)};
    if (!parts.key.empty()) return read_key(target, std::string(parts.key), value, place);
    if (value.is_null()) return remove_overrides(target);
    read_group(target, "", value, place);
  }
  // NOLINTEND(misc-no-recursion)

  void remove_overrides(const Target& target) {
    for (const Setting& setting : all_settings()) {
      layer_.push_back({target.reach, target.mode, &setting, Value()});
    }
  }

  void assign(const Target& target, const Setting& setting, const Value& value,
              const Place& place) {
    if (setting.changes == Changes::never && target.reach != Reach::global) {
      place.fail("cannot change mid-run, so it cannot differ by mode. Set " +
                 std::string(setting.key) + " outside `modes`, when the Recorder opens.");
    }
    if (setting.changes == Changes::never && when_ == When::mid_run) {
      place.fail("cannot change mid-run. Give " + std::string(setting.key) +
                 " in `config` when the Recorder opens.");
    }
    Settings scratch;
    Value kept = value.is_null() ? Value() : setting.read(value, place, scratch);
    layer_.push_back({target.reach, target.mode, &setting, std::move(kept)});
  }

  When when_;
  Layer layer_;
};

}  // namespace

Layer read_layer(const Value& mapping, const Place& place, When when) {
  return LayerReader(when).read(mapping, place);
}

ModeKey split_mode_key(std::string_view text) {
  for (auto dot = text.find('.'); dot != std::string_view::npos; dot = text.find('.', dot + 1)) {
    if (is_known(text.substr(dot + 1))) return {text.substr(0, dot), text.substr(dot + 1)};
  }
  return {text, ""};
}

bool is_known(std::string_view key) {
  return std::ranges::any_of(all_settings(),
                             [key](const Setting& setting) { return is_under(setting, key); });
}

void fail_unknown(std::string_view key, const Place& place) {
  std::vector<std::string> known;
  for (const Setting& setting : all_settings()) {
    // "on_full" without its group, as wrong indentation leaves it.
    if (setting.key.ends_with("." + std::string(key))) {
      place.fail("is not a setting. Did you mean " + std::string(setting.key) + "?");
    }
    const bool wants_group = key.find('.') == std::string_view::npos;
    const std::string group(setting.key.substr(0, setting.key.find('.')));
    if (wants_group && group != setting.key && std::ranges::count(known, group) == 0)
      known.push_back(group);
    known.emplace_back(setting.key);
  }
  known.emplace_back("modes");
  place.unknown("a setting", key, known);
}

}  // namespace tensortap::detail
