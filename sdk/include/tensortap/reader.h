#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensortap/alert_follower.h"
#include "tensortap/fingerprint.h"
#include "tensortap/follower.h"
#include "tensortap/record.h"
#include "tensortap/status.h"
#include "tensortap/trigger.h"

namespace tensortap {

namespace detail {
class RunView;
}

/// As `Query::rank`: the tensor that the ranks hold together, with its shards in their places and
/// its replicas counted once. A missing shard throws an Error that names the rank.
inline constexpr int all_ranks = -1;

/// Narrows a question to the Reader. Fill it by name: `{.mode = "validate", .rank = 1}`.
struct Query {
  /// Unset: `train` if the name has it, else the first mode that it has. For `names` and
  /// `follow`, every mode.
  std::optional<std::string> mode{};
  /// Unset: the lowest that has the name. For `names`, `gaps` and `follow`, every rank.
  std::optional<int> rank{};
  std::optional<std::uint32_t> call{};
  std::optional<int> attempt{};
  /// For `names`, `steps`, `load`, `load_all` and `follow`.
  std::optional<Kind> kind{};
  /// For `steps` and `series`: start <= step < stop.
  std::optional<std::int64_t> start{};
  std::optional<std::int64_t> stop{};
  /// For `load` and `load_all`: a basic slice as NumPy writes it, such as "3, 17" or "..., :8".
  /// Only the pieces that hold it are read.
  std::string index{};
};

/// One value for each step, or one array, in step order.
struct Curve {
  std::vector<std::int64_t> steps;
  std::vector<double> values;  ///< [steps, shape...], row-major
  /// Of each step's array; empty for numbers. Shorter arrays are padded with NaN.
  std::vector<std::int64_t> shape{};
};

/// Reads a run, live or ended. Every call answers from what is committed at that moment. It never
/// writes to the run. Any thread may call any member; copies are cheap. A damaged record throws
/// DamageError.
class Reader {
 public:
  /// `path` is a run, or a TensorBoard event file in one. Throws NoRunError if it is neither.
  explicit Reader(const std::filesystem::path& path);

  /// The run's folder, absolute.
  [[nodiscard]] const std::filesystem::path& path() const noexcept;

  // Each list is sorted and has no repeats.
  [[nodiscard]] std::vector<std::string> names(std::string_view pattern = "*",
                                               const Query& query = {}) const;
  [[nodiscard]] std::vector<std::int64_t> steps(std::string_view name,
                                                const Query& query = {}) const;
  [[nodiscard]] std::vector<std::string> modes() const;
  [[nodiscard]] std::vector<int> ranks() const;

  /// The step's latest tensor or number, or record of the query's kind: the last attempt's highest
  /// call.
  [[nodiscard]] std::optional<Record> load(std::string_view name, std::int64_t step,
                                           const Query& query = {}) const;
  /// Every attempt's and call's, oldest first: tensors, unless the query names another kind.
  [[nodiscard]] std::vector<Record> load_all(std::string_view name, std::int64_t step,
                                             const Query& query = {}) const;

  /// Merged over the last attempt's calls, and computed from the tensor if only that was stored.
  [[nodiscard]] std::optional<Stats> stats(std::string_view name, std::int64_t step,
                                           const Query& query = {}) const;
  [[nodiscard]] std::optional<Histogram> histogram(std::string_view name, std::int64_t step,
                                                   const Query& query = {}) const;

  /// The result of the reducer of that name, such as "axis_stats" or "moments", likewise.
  [[nodiscard]] std::optional<SummaryArray> summary(std::string_view name, std::int64_t step,
                                                    std::string_view reducer,
                                                    const Query& query = {}) const;
  [[nodiscard]] std::optional<Fingerprint> fingerprint(std::string_view name, std::int64_t step,
                                                       const Query& query = {}) const;

  /// A statistic of `stats` or of any summary for each step or, with an empty `stat`, the mean of
  /// each step's numbers or vectors. It is one history: a restart or a rollback takes over from the
  /// first step at which it recorded the name.
  [[nodiscard]] Curve series(std::string_view name, std::string_view stat = {},
                             const Query& query = {}) const;

  /// The records committed from now on or, with `from_start`, all of them.
  [[nodiscard]] Follower follow(std::string_view pattern = "*", const Query& query = {},
                                bool from_start = false) const;

  [[nodiscard]] Status status() const;

  /// The JSON object that the run's Recorders were given. A later launch's keys win.
  [[nodiscard]] std::string meta() const;

  /// What asked the flight recorder to keep its window, by rank and then in order.
  [[nodiscard]] std::vector<Trigger> triggers(const Query& query = {}) const;

  /// Where records of `name` are missing, and why. An empty name gives every gap.
  [[nodiscard]] std::vector<Gap> gaps(std::string_view name = {}, const Query& query = {}) const;

  /// The alerts so far, by attempt and step. By default those of every mode and rank.
  [[nodiscard]] std::vector<Alert> alerts(const Query& query = {}) const;
  /// The same, and then those to come.
  [[nodiscard]] AlertFollower follow_alerts(const Query& query = {}) const;

 private:
  std::shared_ptr<detail::RunView> run_;
};

}  // namespace tensortap
