#include "rule_lists.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "read_value.h"
#include "tensortap/core/basic_index.h"
#include "tensortap/core/reducer.h"
#include "tensortap/core/stat_field.h"
#include "tensortap/core/text.h"
#include "tensortap/error.h"
#include "tensortap/settings/quantity.h"

namespace tensortap::detail {
namespace {

constexpr std::int64_t most_window_steps = 1'000'000;

// In the order of ListenerType, and of Encoding after `raw`.
constexpr auto listener_types = std::to_array<std::string_view>(
    {"tensor", "stats", "histogram", "norm", "window", "fingerprint", "attention"});
constexpr auto formats = std::to_array<std::string_view>({"zstd", "bf16", "fp16", "mx8-e4m3"});
constexpr auto mask_methods = std::to_array<std::string_view>({"random", "topk", "from_zeros"});

/// A mapping with known fields. One that is null counts as absent.
class Fields {
 public:
  Fields(const Value& mapping, Place place, std::string_view what,
         const std::vector<std::string>& known)
      : mapping_(&mapping), place_(std::move(place)) {
    if (!mapping.is_object()) {
      place_.reject(mapping, fmt::format("a mapping with {} and {}", known[0], known[1]));
    }
    for (auto field = mapping.begin(); field != mapping.end(); ++field) {
      if (std::ranges::find(known, field.key()) != known.end()) continue;
      place_.key(field.key()).unknown(fmt::format("a field of {}", what), field.key(), known);
    }
  }

  /// Leaves `out` alone if the field is absent.
  template <typename Out, typename Read>
  bool read(const char* name, Out& out, Read read_value) const {
    const auto found = mapping_->find(name);
    if (found == mapping_->end() || found->is_null()) return false;
    out = read_value(*found, place_.key(name));
    return true;
  }

  template <typename Out, typename Read>
  void require(const char* name, Out& out, Read read_value, std::string_view example) const {
    if (read(name, out, read_value)) return;
    place_.fail(fmt::format("has no {0}. Add one, such as `{0}: {1}`.", name, example));
  }

 private:
  const Value* mapping_;
  Place place_;
};

template <typename Item>
std::vector<Item> read_list(const Value& value, const Place& place,
                            Item (*read_item)(const Value&, const Place&)) {
  if (!value.is_array()) return {read_item(value, place)};
  std::vector<Item> items;
  for (const Value& item : value) items.push_back(read_item(item, place.item(items.size())));
  return items;
}

void check_texts(const std::vector<std::string>& texts, const Place& place) {
  for (const std::string& text : texts) check_text(text, place);
}

void check_patterns(const std::vector<std::string>& patterns, const Place& place) {
  if (patterns.empty()) place.fail("is empty, so it selects nothing. \"*\" selects everything.");
  check_texts(patterns, place);
}

ListenerType read_type(const Value& value, const Place& place) {
  return static_cast<ListenerType>(read_choice(value, place, listener_types));
}

/// Refuses the Model Zoo's `words`, which have no equal here, and says what to use instead.
void refuse_model_zoo_words(const Value& value, const Place& place,
                            std::initializer_list<std::string_view> words,
                            std::string_view instead) {
  if (!value.is_string()) return;
  const auto& word = value.get_ref<const std::string&>();
  if (std::ranges::find(words, word) == words.end()) return;
  place.fail(fmt::format("is '{}', which the Cerebras Model Zoo has and tensortap lacks. Use {}.",
                         word, instead));
}

Encoding read_format(const Value& value, const Place& place) {
  refuse_model_zoo_words(value, place, {"mx8", "mx8-e3m4"}, "mx8-e4m3, which has the same size");
  refuse_model_zoo_words(value, place, {"mx9", "mx10", "mx10-e2m7"},
                         "bf16 for at least that precision, or mx8-e4m3 for less disk space");
  return static_cast<Encoding>(read_choice(value, place, formats) + 1);
}

std::vector<std::int64_t> read_dimensions(const Value& value, const Place& place) {
  return read_list(value, place, read_integer);
}

std::string read_index(const Value& value, const Place& place) {
  return value.is_number_integer() ? value.dump() : read_text(value, place);
}

std::optional<std::int64_t> read_queries(const Value& value, const Place& place) {
  if (value.is_null() || value == "all") return std::nullopt;
  return read_integer(value, place);
}

void check_attention(const ListenerSpec& listener, const Place& place) {
  if (listener.type != ListenerType::attention) return;
  if (listener.queries && *listener.queries < 1) {
    place.key("queries").reject(*listener.queries, "at least 1, or all");
  }
  if (!listener.index.empty()) {
    place.key("index").fail("is for listeners of tensors. To look at fewer rows, use `queries`.");
  }
}

void check_statistics(const ListenerSpec& listener, const Place& place) {
  if (listener.type != ListenerType::stats && !(listener.per.empty() && listener.extra.empty())) {
    place.key(listener.per.empty() ? "extra" : "per").fail("is for a listener of type stats.");
  }
  constexpr auto most = static_cast<std::int64_t>(max_dimensions);
  for (const std::int64_t dim : listener.per) {
    if (dim < -most || dim >= most) {
      place.key("per").reject(dim, fmt::format("a dimension from {} to {}", -most, most - 1));
    }
    if (std::ranges::count(listener.per, dim) > 1) {
      place.key("per").fail(fmt::format("names dimension {} twice.", dim));
    }
  }
  std::vector<std::string> known;
  for (const Statistic& each : moments_reducer.statistics) known.emplace_back(each.name);
  for (const std::string& name : listener.extra) {
    if (moments_reducer.find_statistic(name) == nullptr) {
      place.key("extra").reject(name, alternatives(known));
    }
  }
}

void check_excerpt(const ListenerSpec& listener, const Place& place) {
  if (listener.type == ListenerType::custom && !(listener.index.empty() && listener.mask.empty())) {
    place.key(listener.mask.empty() ? "index" : "mask")
        .fail("is for the built-in listeners. Your own gets each tensor whole.");
  }
  if (!listener.mask.empty()) {
    check_text(listener.mask, place.key("mask"));
    if (!listener.mask.starts_with("input/") || listener.mask.find('*') != std::string::npos) {
      place.key("mask").reject(listener.mask,
                               "one input's name, such as input/__root__:attention_mask");
    }
  }
  try {
    const BasicIndex parsed(listener.index);
  } catch (const BadValueError& error) {
    place.key("index").fail(fmt::format("is no basic slice, such as \":, -1\": {}.", error.what()));
  }
}

void check_listener(const ListenerSpec& listener, const Place& place) {
  check_statistics(listener, place);
  check_excerpt(listener, place);
  check_attention(listener, place);
  if (listener.window_steps < 1 || listener.window_steps > most_window_steps) {
    place.key("steps").reject(listener.window_steps,
                              fmt::format("from 1 to {}", most_window_steps));
  }
  // A custom listener may want its step hooks alone.
  if (listener.type != ListenerType::custom || !listener.patterns.empty()) {
    check_patterns(listener.patterns, place.key("patterns"));
  }
  check_texts(listener.exclude, place.key("exclude"));
  check_texts(listener.modes, place.key("modes"));
  if (!listener.name.empty()) check_text(listener.name, place.key("name"));
  if (printable(listener.name) != listener.name) {
    place.key("name").reject(listener.name, "text without control characters");
  }
  if (listener.every < 1) place.key("every").reject(listener.every, "at least 1");
  if (listener.stop && *listener.stop <= listener.start) {
    place.key("stop").reject(*listener.stop,
                             fmt::format("greater than start ({})", listener.start));
  }
}

ListenerSpec read_listener(const Value& value, const Place& place) {
  const Fields fields(value, place, "a listener",
                      {"type", "patterns", "name", "exclude", "every", "start", "stop", "modes",
                       "steps", "per", "extra", "index", "mask", "queries"});
  ListenerSpec listener;
  fields.require("type", listener.type, read_type, "stats");
  if (listener.type == ListenerType::attention) {
    listener.patterns = {"*"};
    fields.read("patterns", listener.patterns, read_texts);
    // Unlike other fields, null is not absent here: it is Python's None.
    if (value.contains("queries")) {
      listener.queries = read_queries(value["queries"], place.key("queries"));
    }
  } else {
    fields.require("patterns", listener.patterns, read_texts, "\"act/*\"");
    if (fields.read("queries", listener.queries, read_queries)) {
      place.key("queries").fail("is for a listener of type attention.");
    }
  }
  fields.read("name", listener.name, read_text);
  fields.read("exclude", listener.exclude, read_texts);
  fields.read("every", listener.every, read_integer);
  fields.read("start", listener.start, read_integer);
  fields.read("stop", listener.stop, read_integer);
  fields.read("modes", listener.modes, read_texts);
  fields.read("per", listener.per, read_dimensions);
  fields.read("extra", listener.extra, read_texts);
  fields.read("index", listener.index, read_index);
  fields.read("mask", listener.mask, read_text);
  if (fields.read("steps", listener.window_steps, read_integer) &&
      listener.type != ListenerType::window) {
    place.key("steps").fail("is for a listener of type window. To skip steps, use `every`.");
  }
  if (listener.type == ListenerType::norm && listener.name.empty()) listener.name = "norm";
  if (listener.type == ListenerType::attention && listener.name.empty())
    listener.name = "attention";
  if (!listener.per.empty() && listener.name.empty()) listener.name = "per";
  check_listener(listener, place);
  return listener;
}

ParamFilter read_filter(const Value& value, const Place& place) {
  if (value.size() == 1 && value.contains("predicate")) {
    return {.predicate = read_text(value["predicate"], place)};
  }
  ParamFilter filter{.patterns = read_texts(value, place)};
  check_patterns(filter.patterns, place);
  return filter;
}

Value filter_to_value(const ParamFilter& filter) {
  return filter.predicate.empty() ? Value(filter.patterns) : Value{{"predicate", filter.predicate}};
}

MaskMethod read_method(const Value& value, const Place& place) {
  refuse_model_zoo_words(value, place, {"outlier"},
                         "topk, which takes the `fraction` of weights with the largest magnitude");
  return static_cast<MaskMethod>(read_choice(value, place, mask_methods));
}

double read_share(const Value& value, const Place& place) {
  double share = value.is_number() ? value.get<double>() : 0;
  if (value.is_string()) share = parse_number(plain_word(value.get<std::string>())).value_or(0);
  if (share > 0 && share <= 1) return share;
  place.reject(value, "a number above 0 and at most 1");
}

SelectiveGradRule read_selection(const Value& value, const Place& place) {
  const Fields fields(value, place, "a selective_grad rule",
                      {"param_filter", "init_method", "fraction"});
  SelectiveGradRule rule;
  fields.read("param_filter", rule.param_filter, read_filter);
  fields.read("init_method", rule.init_method, read_method);
  if (fields.read("fraction", rule.fraction, read_share) &&
      rule.init_method == MaskMethod::from_zeros) {
    place.key("fraction")
        .fail("has no meaning with from_zeros, which takes every non-zero weight. Remove it.");
  }
  return rule;
}

CompressionRule read_rule(const Value& value, const Place& place) {
  const Fields fields(value, place, "a compression rule", {"format", "param_filter"});
  CompressionRule rule;
  fields.require("format", rule.format, read_format, "zstd");
  fields.require("param_filter", rule.param_filter, read_filter, "\"act/*\"");
  return rule;
}

std::string read_statistic(const Value& value, const Place& place) {
  std::vector<std::string_view> names;
  for (const StatField& field : stat_fields()) names.push_back(field.name);
  for (const Reducer* reducer : reducers()) {
    for (const Statistic& statistic : reducer->statistics) {
      if (std::ranges::count(names, statistic.name) == 0) names.push_back(statistic.name);
    }
  }
  return std::string(names.at(read_choice(value, place, names)));
}

AlertRule read_alert_rule(const Value& value, const Place& place) {
  const Fields fields(value, place, "an alert rule",
                      {"patterns", "stat", "above", "below", "deviations"});
  AlertRule rule;
  fields.require("patterns", rule.patterns, read_texts, "\"act/*\"");
  check_patterns(rule.patterns, place.key("patterns"));
  fields.read("stat", rule.stat, read_statistic);
  fields.read("above", rule.above, read_number);
  fields.read("below", rule.below, read_number);
  fields.read("deviations", rule.deviations, read_number);
  if (!rule.above && !rule.below && !rule.deviations) {
    place.fail("has no limit. Add `above`, `below` or `deviations`, such as `above: 100`.");
  }
  if (rule.deviations && *rule.deviations <= 0) {
    place.key("deviations").reject(*rule.deviations, "a number above 0");
  }
  if (rule.above && rule.below && *rule.below > *rule.above) {
    place.key("below").fail("is greater than `above`, so every value would raise the alert.");
  }
  return rule;
}

}  // namespace

void validate(const ListenerSpec& listener) { check_listener(listener, Place().key("listener")); }

std::vector<ListenerSpec> read_listeners(const Value& value, const Place& place) {
  return read_list(value, place, read_listener);
}

Value to_value(std::span<const ListenerSpec> listeners) {
  Value list = Value::array();
  for (const ListenerSpec& listener : listeners) {
    Value& item = list.emplace_back(Value::object());
    item["type"] = listener_types.at(static_cast<std::size_t>(listener.type));
    item["patterns"] = listener.patterns;
    if (!listener.name.empty()) item["name"] = listener.name;
    if (!listener.exclude.empty()) item["exclude"] = listener.exclude;
    if (listener.every != 1) item["every"] = listener.every;
    if (listener.start != 0) item["start"] = listener.start;
    if (listener.stop) item["stop"] = *listener.stop;
    if (!listener.modes.empty()) item["modes"] = listener.modes;
    if (listener.type == ListenerType::window) item["steps"] = listener.window_steps;
    if (listener.type == ListenerType::attention) {
      item["queries"] = listener.queries ? Value(*listener.queries) : Value("all");
    }
    if (!listener.per.empty()) item["per"] = listener.per;
    if (!listener.extra.empty()) item["extra"] = listener.extra;
    if (!listener.index.empty()) item["index"] = listener.index;
    if (!listener.mask.empty()) item["mask"] = listener.mask;
  }
  return list;
}

std::vector<CompressionRule> read_compression(const Value& value, const Place& place) {
  return read_list(value, place, read_rule);
}

Value to_value(std::span<const CompressionRule> rules) {
  Value list = Value::array();
  for (const CompressionRule& rule : rules) {
    Value& item = list.emplace_back(Value::object());
    item["format"] = formats.at(static_cast<std::size_t>(rule.format) - 1);
    item["param_filter"] = filter_to_value(rule.param_filter);
  }
  return list;
}

std::vector<SelectiveGradRule> read_selective_grad(const Value& value, const Place& place) {
  return read_list(value, place, read_selection);
}

Value to_value(std::span<const SelectiveGradRule> rules) {
  Value list = Value::array();
  for (const SelectiveGradRule& rule : rules) {
    Value& item = list.emplace_back(Value::object());
    if (!rule.param_filter.empty()) item["param_filter"] = filter_to_value(rule.param_filter);
    item["init_method"] = mask_methods.at(static_cast<std::size_t>(rule.init_method));
    if (rule.init_method != MaskMethod::from_zeros) item["fraction"] = rule.fraction;
  }
  return list;
}

std::vector<AlertRule> read_alert_rules(const Value& value, const Place& place) {
  return read_list(value, place, read_alert_rule);
}

Value to_value(std::span<const AlertRule> rules) {
  Value list = Value::array();
  for (const AlertRule& rule : rules) {
    Value& item = list.emplace_back(Value::object());
    item["patterns"] = rule.patterns;
    if (!rule.stat.empty()) item["stat"] = rule.stat;
    if (rule.above) item["above"] = *rule.above;
    if (rule.below) item["below"] = *rule.below;
    if (rule.deviations) item["deviations"] = *rule.deviations;
  }
  return list;
}

}  // namespace tensortap::detail
