#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string>

#include "steps/call_counter.h"
#include "tensortap/protocol/wire.h"

namespace tensortap::detail {

struct Route;

/// All that the Recorder keeps about one name, so that the hot path does no string work.
class Site {
 public:
  Site(std::string_view text, std::size_t text_hash, std::uint32_t order)
      : name(text), hash(text_hash), number(order) {}

  const std::string name;
  const std::size_t hash;
  const std::uint32_t number;  ///< in order of first use

  CallCounter calls;

  // The Journal's.
  std::atomic<std::uint32_t> name_id = 0;
  std::atomic<std::uint32_t> attributes_id = 0;
  /// For a norm: the `attributes_id` of its tensor from which its own was made.
  std::atomic<std::uint32_t> norm_labelled_from = ~std::uint32_t{0};
  /// By kind: the gap that the latest record joined, or null if that record was not dropped.
  /// Kinds that share a place may only split each other's gaps.
  std::array<std::atomic<wire::GapEntry*>, 8> open_gaps{};
  [[nodiscard]] std::atomic<wire::GapEntry*>& open_gap(Kind kind) noexcept {
    return open_gaps[static_cast<std::size_t>(kind) % open_gaps.size()];
  }

  // The Sender's.
  std::atomic<bool> was_nonfinite = false;  ///< in its latest record

  // The Planner's.
  std::atomic<const Route*> route = nullptr;  ///< under the plan that last met this name

  // The Budget's.
  std::atomic<std::uint64_t> skipped_token = 0;  ///< the step of its latest skipped partial sum

  // The NameSurvey's.
  std::atomic<bool> announced = false;
};

}  // namespace tensortap::detail
