#include "table.h"

#include <array>
#include <climits>
#include <set>

#include "read_value.h"
#include "rule_lists.h"
#include "tensortap/core/text.h"
#include "tensortap/settings/quantity.h"

namespace tensortap::detail {
namespace {

// The kinds of setting. `read` fills a member of Settings, and `show` is its inverse.

struct Flag {
  static Value read(const Value& value, const Place& place, bool& out) {
    out = read_flag(value, place);
    return out;
  }
  static Value show(bool flag) { return flag; }
};

template <std::uint64_t Least, std::uint64_t Most = std::uint64_t{1} << 60U>
struct Size {
  static Value read(const Value& value, const Place& place, std::uint64_t& out) {
    out = read_size(value, place, Least, Most);
    return with_number_type(value);
  }
  static Value show(std::uint64_t bytes) { return format_size(bytes); }
};

/// A size that is unset by default, which `Word` also stands for.
template <typename Kind, const std::string_view& Word>
struct Unset {
  static Value read(const Value& value, const Place& place, std::optional<std::uint64_t>& out) {
    if (value.is_string() && plain_word(value.get_ref<const std::string&>()) == Word)
      return nullptr;
    return Kind::read(value, place, out.emplace());
  }
  static Value show(const std::optional<std::uint64_t>& size) {
    return size ? Kind::show(*size) : Value();
  }
};

/// "2%" or 0.02, and unset by default.
struct Share {
  static Value read(const Value& value, const Place& place, std::optional<double>& out) {
    const std::string word =
        plain_word(value.is_string() ? value.get<std::string>() : value.dump());
    if (word == "none") return nullptr;
    const bool percent = word.ends_with('%');
    const auto number = parse_number(plain_word(word.substr(0, word.size() - (percent ? 1 : 0))));
    // A bare 1 or 2 may well be meant as a percentage.
    if (!number || !(*number > 0) || !(percent ? *number <= 100 : *number < 1)) {
      place.reject(value, "a share above 0 such as 2% or 0.02");
    }
    out = percent ? *number / 100 : *number;
    return percent ? value : Value(*number);
  }
  static Value show(const std::optional<double>& share) { return share ? Value(*share) : Value(); }
};

struct Count {
  static Value read(const Value& value, const Place& place, std::int64_t& out) {
    out = read_integer(value, place);
    if (out < 0 || out > 1'000'000) place.reject(value, "from 0 to 1000000");
    return out;
  }
  static Value show(std::int64_t count) { return count; }
};

struct Time {
  static Value read(const Value& value, const Place& place, std::chrono::nanoseconds& out) {
    out = read_duration(value, place);
    return with_number_type(value);
  }
  static Value show(std::chrono::nanoseconds time) { return format_duration(time); }
};

/// How many times larger one thing is than another.
struct Factor {
  static Value read(const Value& value, const Place& place, double& out) {
    out = read_number(value, place);
    if (out <= 1) place.reject(value, "a number above 1");
    return out;
  }
  static Value show(double factor) { return factor; }
};

struct Patterns {
  static Value read(const Value& value, const Place& place, std::vector<std::string>& out) {
    out = read_texts(value, place);
    return out;
  }
  static Value show(const std::vector<std::string>& patterns) { return patterns; }
};

/// One rank or a list of them, and unset by default, which "all" also stands for.
struct RankList {
  static Value read(const Value& value, const Place& place, std::optional<std::vector<int>>& out) {
    if (value.is_string() && plain_word(value.get_ref<const std::string&>()) == "all")
      return nullptr;
    std::set<int> ranks;
    for (const Value& item : value.is_array() ? value : Value::array({value})) {
      const std::int64_t rank = read_integer(item, place);
      if (rank < 0 || rank > INT_MAX) place.reject(item, "ranks, which count from 0, or all");
      ranks.insert(static_cast<int>(rank));
    }
    return out.emplace(ranks.begin(), ranks.end());
  }
  static Value show(const std::optional<std::vector<int>>& ranks) {
    return ranks ? Value(*ranks) : Value();
  }
};

/// An enumeration, whose values `Words` names in order.
template <const auto& Words>
struct Choice {
  template <typename Enum>
  static Value read(const Value& value, const Place& place, Enum& out) {
    out = static_cast<Enum>(read_choice(value, place, Words));
    return show(out);
  }
  static Value show(auto choice) { return Words.at(static_cast<std::size_t>(choice)); }
};

template <auto Read>
struct List {
  static Value read(const Value& value, const Place& place, auto& out) {
    out = Read(value, place);
    return show(out);
  }
  static Value show(const auto& items) { return to_value(items); }
};

template <auto Member, typename Kind>
constexpr Setting row(std::string_view key, Changes changes) {
  return {key, changes,
          [](const Value& value, const Place& place, Settings& settings) {
            return Kind::read(value, place, settings.*Member);
          },
          [] { return Kind::show(Settings().*Member); }};
}

constexpr std::string_view automatic = "auto";
constexpr std::string_view none = "none";
constexpr auto on_full = std::to_array<std::string_view>({"block", "drop"});
constexpr auto if_exists = std::to_array<std::string_view>({"resume", "error", "overwrite", "ask"});
constexpr std::uint64_t kib = 1024;

using enum Changes;

// A new setting is a member of Settings, a row here and a row in docs/settings.md.
constexpr std::array table = {
    row<&Settings::capture_enabled, Flag>("capture.enabled", any_time),
    row<&Settings::capture_ranks, RankList>("capture.ranks", never),
    row<&Settings::capture_max_overhead, Share>("capture.max_overhead", any_time),
    row<&Settings::gpu_fused_stats, Flag>("gpu.fused_stats", any_time),
    row<&Settings::gpu_async_copy, Flag>("gpu.async_copy", any_time),
    row<&Settings::ring_size, Unset<Size<min_ring_size, max_ring_size>, automatic>>("ring.size",
                                                                                    never),
    row<&Settings::ring_on_full, Choice<on_full>>("ring.on_full", any_time),
    row<&Settings::ring_block_timeout, Time>("ring.block_timeout", any_time),
    row<&Settings::writer_commit_interval, Time>("writer.commit_interval", never),
    row<&Settings::writer_fsync, Flag>("writer.fsync", never),
    row<&Settings::writer_memory_limit, Size<1024 * kib>>("writer.memory_limit", never),
    row<&Settings::store_max_size, Unset<Size<64 * kib>, none>>("store.max_size", never),
    row<&Settings::store_min_free, Unset<Size<0>, automatic>>("store.min_free", never),
    row<&Settings::window_max_size, Unset<Size<256 * kib>, automatic>>("window.max_size", never),
    row<&Settings::window_max_kept, Unset<Size<0>, automatic>>("window.max_kept", never),
    row<&Settings::window_steps_after, Count>("window.steps_after", never),
    row<&Settings::run_if_exists, Choice<if_exists>>("run.if_exists", never),
    row<&Settings::alerts_enabled, Flag>("alerts.enabled", never),
    row<&Settings::alerts_spike_factor, Factor>("alerts.spike_factor", never),
    row<&Settings::alerts_ignore, Patterns>("alerts.ignore", never),
    row<&Settings::alerts_rules, List<read_alert_rules>>("alerts.rules", never),
    row<&Settings::listeners, List<read_listeners>>("listeners", any_time),
    row<&Settings::compression, List<read_compression>>("compression", any_time),
    row<&Settings::selective_grad, List<read_selective_grad>>("selective_grad", any_time),
};

}  // namespace

std::span<const Setting> all_settings() { return table; }

bool is_under(const Setting& setting, std::string_view key) {
  return setting.key.starts_with(key) &&
         (setting.key.size() == key.size() || setting.key[key.size()] == '.');
}

}  // namespace tensortap::detail
