#pragma once

#include <cstddef>
#include <filesystem>
#include <future>
#include <optional>

#include "compact/rewrite.h"
#include "write/segment_sizing.h"

namespace tensortap::detail {

/// Compacts an attempt's sealed curves, and joins small compact segments, one rewrite at a time.
/// One that cannot be written, as on a full disk, is no failure: its rows stay where they are.
class Compactor {
 public:
  /// `ledger` must outlive it. Only the caller's thread touches it.
  Compactor(std::filesystem::path attempt, Ledger& ledger, std::launch policy, Heartbeat heartbeat);

  [[nodiscard]] const Heartbeat& heartbeat() const noexcept { return heartbeat_; }

  /// Says that a segment has been sealed.
  void wake(const SegmentLimits& limits) { limits_ = limits; }
  /// Lists what is finished and starts what is next. Waits only while more than `most_waiting`
  /// segments are.
  void tend(std::size_t most_waiting);
  /// Compacts all that is sealed, and starts no large merge for it.
  void catch_up(const SegmentLimits& limits);

 private:
  bool start(bool hurry);
  void finish();
  [[nodiscard]] std::size_t waiting() const;

  std::filesystem::path attempt_;
  Ledger& ledger_;
  std::launch policy_;
  Heartbeat heartbeat_;
  std::optional<SegmentLimits> limits_;  // unset while there is nothing to try
  std::optional<Rewrite> rewrite_;
  std::future<void> written_;  // after `rewrite_`, so that it is awaited first
};

}  // namespace tensortap::detail
