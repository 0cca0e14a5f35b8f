#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tensortap/core/payload.h"
#include "tensortap/settings/param_filter.h"

namespace tensortap::detail {

enum class OnFull : std::uint8_t { block, drop };
enum class IfExists : std::uint8_t { resume, error, overwrite, ask };
enum class ListenerType : std::uint8_t {
  tensor,
  stats,
  histogram,
  norm,
  window,
  fingerprint,
  attention,
  custom
};

/// Which tensors a listener takes, and when.
struct ListenerSpec {
  ListenerType type = ListenerType::custom;
  std::vector<std::string> patterns{};
  std::string name{};  ///< empty for none
  std::vector<std::string> exclude{};
  std::int64_t every = 1;
  std::int64_t start = 0;
  std::optional<std::int64_t> stop{};  ///< the first step that is left out
  std::vector<std::string> modes{};    ///< empty for all
  std::int64_t window_steps = 8;
  std::vector<std::int64_t> per{};   ///< the dimensions along which statistics are kept apart
  std::vector<std::string> extra{};  ///< further statistics
  std::string index{};               ///< a BasicIndex
  std::string mask{};                ///< the name of an input, or empty for none
  std::optional<std::int64_t> queries = 128;  ///< of attention, or nothing for all

  bool operator==(const ListenerSpec&) const = default;
};

/// What a Recorder has when it is given no listener.
inline ListenerSpec default_listener() {
  return {.type = ListenerType::stats, .patterns = {"act/*", "act_grad/*", "param/*", "grad/*"}};
}

/// Throws BadValueError, naming the field, for a listener that makes no sense.
void validate(const ListenerSpec& listener);

struct CompressionRule {
  Encoding format = Encoding::zstd;
  ParamFilter param_filter{};

  bool operator==(const CompressionRule&) const = default;
};

enum class MaskMethod : std::uint8_t { random, topk, from_zeros };

struct SelectiveGradRule {
  ParamFilter param_filter{};  ///< empty for the default
  MaskMethod init_method = MaskMethod::random;
  double fraction = 0.1;

  bool operator==(const SelectiveGradRule&) const = default;
};

/// An alert of the user's own. It has at least one of the three limits.
struct AlertRule {
  std::vector<std::string> patterns{};
  std::string stat{};  ///< empty for a number's value, and a tensor's rms
  std::optional<double> above{};
  std::optional<double> below{};
  std::optional<double> deviations{};  ///< from the statistic's own trend, up or down

  bool operator==(const AlertRule&) const = default;
};

/// Every setting, checked and typed. The initialisers are the defaults.
struct Settings {
  bool capture_enabled = true;
  std::optional<std::vector<int>> capture_ranks;  ///< sorted; unset for all
  std::optional<double> capture_max_overhead;     ///< a fraction
  bool gpu_fused_stats = true;
  bool gpu_async_copy = true;
  /// Unset: 256 MiB or a quarter of what is free in /dev/shm, whichever is less.
  std::optional<std::uint64_t> ring_size;
  OnFull ring_on_full = OnFull::block;
  std::chrono::nanoseconds ring_block_timeout = std::chrono::seconds(10);
  std::chrono::nanoseconds writer_commit_interval = std::chrono::milliseconds(5);
  bool writer_fsync = false;
  std::uint64_t writer_memory_limit = std::uint64_t{128} << 20U;
  std::optional<std::uint64_t> store_max_size;
  /// Unset: 5% of the disk or 10 GiB, whichever is less.
  std::optional<std::uint64_t> store_min_free;
  /// Unset: 4 GiB and 16 GiB, or less if the rank's share of `store_max_size` calls for it.
  std::optional<std::uint64_t> window_max_size;
  std::optional<std::uint64_t> window_max_kept;
  std::int64_t window_steps_after = 3;
  IfExists run_if_exists = IfExists::resume;
  bool alerts_enabled = true;
  double alerts_spike_factor = 10;
  std::vector<std::string> alerts_ignore;
  std::vector<AlertRule> alerts_rules;
  std::vector<ListenerSpec> listeners;
  std::vector<CompressionRule> compression;
  std::vector<SelectiveGradRule> selective_grad;
};

inline constexpr std::uint64_t min_ring_size = std::uint64_t{64} << 10U;
inline constexpr std::uint64_t max_ring_size = std::uint64_t{64} << 30U;
inline constexpr std::size_t max_listeners = 64;

}  // namespace tensortap::detail
