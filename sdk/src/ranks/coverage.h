#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "ranks/share.h"

namespace tensortap::detail {

/// Counts each part of a tensor once while one query goes through the ranks, and then tells which
/// parts no rank had. Steps that have met the same parts share one State, so a long curve costs a
/// pointer for each step.
class Coverage {
 public:
  /// The parts that one step has met. Null: none.
  using State = std::shared_ptr<const std::vector<bool>>;

  /// What one record stands for.
  struct Claim {
    std::optional<std::size_t> part;  ///< unset for a rank's own data, which always counts
    std::int64_t tensor = 0;          ///< the same for the parts and replicas of one tensor
    bool must_agree = false;  ///< nothing but its name says that another rank's is a replica

    auto operator<=>(const Claim&) const = default;
  };

  struct Lack {
    std::string name;
    std::vector<int> ranks;  ///< those whose shards are missing; none if the layouts conflict

    [[noreturn]] void raise(std::int64_t step, std::string_view more_advice = {}) const;
  };

  /// Two ranks whose records of a tensor should be the same, and are not.
  struct Mismatch {
    std::int64_t tensor = 0;
    int first_rank = 0;
    int other_rank = 0;
  };

  explicit Coverage(std::size_t rank_count) : rank_count_(rank_count) {}

  /// Starts on the next rank, and frees the Shares of the last.
  void begin_rank(int rank);
  const Share& share(std::string_view name, std::string_view attributes);
  /// `share` came from the function above. Throws Error for values that await a reduction.
  Claim claim(std::string_view name, std::uint32_t call, const Share& share);

  /// Adds one step's claims to its state, and says of each whether it counts.
  const std::vector<bool>& admit(State& state, const std::vector<Claim>& claims);
  const std::optional<Lack>& lack(const State& state);
  [[nodiscard]] std::string describe(const Mismatch& mismatch, std::int64_t step) const;

 private:
  /// A name, a call, a layout, and the first rank of the mesh unless all meshes hold the same.
  using Key = std::tuple<std::string, std::uint32_t, std::string, std::optional<int>>;
  struct Tensor {
    std::size_t first_part = 0;
    Shard sample;
  };
  struct Move {
    State state;
    std::vector<bool> counts;
  };

  std::size_t rank_count_;
  int rank_ = 0;
  std::map<Key, Tensor> tensors_;
  std::size_t parts_ = 0;
  std::map<State, std::optional<Lack>> lacks_;
  // Of the present rank:
  std::map<std::string, Share, std::less<>> shares_;
  std::map<std::tuple<const Share*, std::uint32_t, std::string>, Claim, std::less<>> claims_;
  std::map<State, std::map<std::vector<Claim>, Move>> moves_;
};

/// For a question that needs one tensor, where the ranks hold several.
[[noreturn]] void throw_different_data(std::string_view name, std::int64_t step);

}  // namespace tensortap::detail
