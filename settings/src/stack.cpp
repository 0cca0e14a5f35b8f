#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <utility>
#include <vector>

#include "file_format.h"
#include "layer.h"
#include "rule_lists.h"
#include "table.h"
#include "tensortap/error.h"
#include "tensortap/settings/settings_stack.h"

namespace tensortap::detail {
namespace {

using Reach = Assignment::Reach;

/// The settings that were given. They sort as the table does.
using Given = std::map<const Setting*, Value>;

void put(Given& given, const Assignment& assignment, When when) {
  const Value& value = assignment.value;
  if (value.is_null()) {
    given.erase(assignment.setting);
    return;
  }
  Value& slot = given[assignment.setting];
  if (when == When::at_start && slot.is_array()) {
    slot.insert(slot.end(), value.begin(), value.end());
  } else {
    slot = value;
  }
}

/// Stores `value` at a dotted key of nested mappings.
void put_nested(Value& root, std::string_view key, Value value) {
  Value* slot = &root;
  while (!key.empty()) {
    const std::string_view part = key.substr(0, key.find('.'));
    slot = &(*slot)[std::string(part)];
    key.remove_prefix(std::min(part.size() + 1, key.size()));
  }
  *slot = std::move(value);
}

/// Layers, merged.
class Merged {
 public:
  void set_default(const Setting& setting, Value value) { defaults_[&setting] = std::move(value); }

  void apply(const Layer& layer, When when) {
    for (const Assignment& assignment : layer) {
      if (assignment.reach != Reach::global) continue;
      put(global_, assignment, when);
      // `set` and scopes outrank the modes of the layers below them.
      if (when == When::mid_run) remove_from_modes(assignment.setting);
    }
    for (const Assignment& assignment : layer) {
      if (assignment.reach == Reach::each_mode) remove_from_modes(assignment.setting);
      if (assignment.reach == Reach::one_mode) put(overrides_of(assignment.mode), assignment, when);
    }
  }

  [[nodiscard]] Value value(const Setting& setting, std::string_view mode) const {
    const auto found = std::ranges::find(modes_, mode, &Mode::name);
    for (const Given* given :
         {found == modes_.end() ? &global_ : &found->overrides, &global_, &defaults_}) {
      if (const auto entry = given->find(&setting); entry != given->end()) return entry->second;
    }
    return setting.default_value();
  }

  [[nodiscard]] Settings settings(std::string_view mode) const {
    Settings result;
    for (const Setting& setting : all_settings()) {
      const Value given = value(setting, mode);
      if (!given.is_null()) setting.read(given, Place().key(setting.key), result);
    }
    return result;
  }

  /// Each mode's overrides, nested.
  [[nodiscard]] Value modes() const {
    Value result = Value::object();
    for (const Mode& mode : modes_) {
      for (const auto& [setting, given] : mode.overrides)
        put_nested(result[mode.name], setting->key, given);
    }
    return result;
  }

  [[nodiscard]] std::size_t longest(const Setting& list) const {
    std::size_t length = value(list, "").size();
    for (const Mode& mode : modes_) length = std::max(length, value(list, mode.name).size());
    return length;
  }

 private:
  struct Mode {
    std::string name;
    Given overrides{};
  };

  Given& overrides_of(const std::string& mode) {
    const auto found = std::ranges::find(modes_, mode, &Mode::name);
    return found != modes_.end() ? found->overrides : modes_.emplace_back(Mode{mode}).overrides;
  }

  void remove_from_modes(const Setting* setting) {
    for (Mode& mode : modes_) mode.overrides.erase(setting);
  }

  Given defaults_;  ///< those that differ from the table's
  Given global_;
  std::vector<Mode> modes_;
};

const Setting& listeners_setting() {
  return *std::ranges::find(all_settings(), std::string_view("listeners"), &Setting::key);
}

Layer read_file_layer(const std::filesystem::path& file) {
  FileLines lines;
  const Value mapping = load_settings_file(file, lines);
  return read_layer(mapping, Place(lines), When::at_start);
}

Layer layer_of(std::string_view key, const Value& value, When when) {
  Value mapping = Value::object();
  mapping[std::string(key)] = value;
  return read_layer(mapping, Place(), when);
}

}  // namespace

struct SettingsStack::Layers {
  Merged at_start;
  Layer set;
  std::map<ScopeId, Layer> scopes;
  ScopeId last_scope = 0;
  std::size_t custom_listeners = 0;

  [[nodiscard]] Merged merged() const {
    Merged result = at_start;
    result.apply(set, When::mid_run);
    for (const auto& [id, scope] : scopes) result.apply(scope, When::mid_run);
    return result;
  }

  void check_listener_count(std::size_t built_in) const {
    if (built_in + custom_listeners <= max_listeners) return;
    throw BadValueError(fmt::format(
        "there are {} listeners, but at most {} are allowed. One listener can take many patterns.",
        built_in + custom_listeners, max_listeners));
  }

  [[nodiscard]] Layer checked(Layer layer) const {
    for (const Assignment& assignment : layer) {
      if (assignment.setting == &listeners_setting()) check_listener_count(assignment.value.size());
    }
    return layer;
  }
};

SettingsStack::SettingsStack(const Config& config, std::span<const ListenerSpec> listeners)
    : layers_(std::make_unique<Layers>()) {
  std::vector<ListenerSpec> built_in;
  for (const ListenerSpec& listener : listeners) {
    validate(listener);
    if (listener.type != ListenerType::custom) built_in.push_back(listener);
  }
  layers_->custom_listeners = listeners.size() - built_in.size();

  Merged& merged = layers_->at_start;
  if (layers_->custom_listeners == 0) {
    const ListenerSpec usual = default_listener();
    merged.set_default(listeners_setting(), to_value(std::span(&usual, 1)));
  }
  if (!built_in.empty()) {
    merged.apply(layer_of("listeners", to_value(built_in), When::at_start), When::at_start);
  }
  for (const Config::Layer& layer : config.layers()) {
    const auto* file = std::get_if<std::filesystem::path>(&layer);
    merged.apply(file != nullptr ? read_file_layer(*file)
                                 : read_layer(std::get<Value>(layer), Place(), When::at_start),
                 When::at_start);
  }
  const char* file = std::getenv("TENSORTAP_CONFIG");  // NOLINT(concurrency-mt-unsafe): set-up
  if (file != nullptr && *file != '\0') {
    try {
      merged.apply(read_file_layer(file), When::at_start);
    } catch (const BadValueError& error) {
      throw BadValueError(fmt::format("{} (TENSORTAP_CONFIG names this file.)", error.what()));
    }
  }
  layers_->check_listener_count(merged.longest(listeners_setting()));
}

SettingsStack::SettingsStack(const SettingsStack& other)
    : layers_(std::make_unique<Layers>(*other.layers_)) {}

SettingsStack::~SettingsStack() = default;

Settings SettingsStack::resolve(std::string_view mode) const {
  return layers_->merged().settings(mode);
}

Value SettingsStack::get(std::string_view key, std::string_view mode) const {
  const Merged merged = layers_->merged();
  if (key == "modes") return merged.modes();
  const Place place = Place().key(key);
  if (key.starts_with("modes.")) {
    const std::string_view rest = key.substr(6);
    const Value modes = merged.modes();
    if (const auto found = modes.find(std::string(rest)); found != modes.end()) return *found;
    const ModeKey parts = split_mode_key(rest);
    const std::size_t dot = rest.find('.');
    if (dot == std::string_view::npos) return Value::object();
    mode = parts.mode;
    key = parts.key.empty() ? rest.substr(dot + 1) : parts.key;
  }
  if (!is_known(key)) fail_unknown(key, place);
  Value result;
  for (const Setting& setting : all_settings()) {
    if (!is_under(setting, key)) continue;
    put_nested(result, setting.key.substr(std::min(key.size() + 1, setting.key.size())),
               merged.value(setting, mode));
  }
  return result;
}

void SettingsStack::set(std::string_view key, const Value& value) {
  Layer next = layers_->set;
  for (Assignment& assignment : layers_->checked(layer_of(key, value, When::mid_run))) {
    std::erase_if(next, [&](const Assignment& earlier) {
      return earlier.setting == assignment.setting && earlier.reach == assignment.reach &&
             earlier.mode == assignment.mode;
    });
    next.push_back(std::move(assignment));
  }
  layers_->set = std::move(next);
}

SettingsStack::ScopeId SettingsStack::push_scope(const Value& overrides) {
  Layer scope = layers_->checked(read_layer(overrides, Place(), When::mid_run));
  layers_->scopes.emplace(++layers_->last_scope, std::move(scope));
  return layers_->last_scope;
}

void SettingsStack::pop_scope(ScopeId scope) noexcept { layers_->scopes.erase(scope); }

Value SettingsStack::effective() const {
  const Merged merged = layers_->merged();
  Value result;
  for (const Setting& setting : all_settings())
    put_nested(result, setting.key, merged.value(setting, ""));
  result["modes"] = merged.modes();
  return result;
}

std::string SettingsStack::to_yaml() const { return write_yaml(effective()); }

Value parse_change(std::string_view key, const std::string& text) {
  FileLines lines{.file = "the value", .lines = {}};
  Value value = parse_yaml_text(text, lines);
  layer_of(key, value, When::mid_run);
  return value;
}

Settings parse_settings(const Value& effective) {
  Merged merged;
  merged.apply(read_layer(effective, Place(), When::at_start), When::at_start);
  return merged.settings("");
}

}  // namespace tensortap::detail
