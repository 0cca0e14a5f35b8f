#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "tensortap/rundir/run_folder.h"
#include "tensortap/storage/segment_format.h"

namespace tensortap::detail {

/// How far each rank's records go, which tells a lost shard from one that is still to come.
class RankReach {
 public:
  RankReach(std::filesystem::path run, std::span<const AttemptId> attempts);

  [[nodiscard]] std::size_t rank_count() const noexcept { return ranks_.size(); }
  void note(int rank, std::int64_t step);
  /// False if each of `ranks` may yet store the step, or retention has removed it there.
  bool has_lost(std::span<const int> ranks, std::int64_t step);

 private:
  struct Reach {
    std::vector<AttemptId> attempts;
    std::int64_t last_step = std::numeric_limits<std::int64_t>::min();
    // Read when first needed:
    std::optional<bool> running;
    StepRange removed = StepRange::none();
  };
  bool has_lost(Reach& reach, std::int64_t step) const;

  std::filesystem::path run_;
  std::map<int, Reach> ranks_;
};

}  // namespace tensortap::detail
