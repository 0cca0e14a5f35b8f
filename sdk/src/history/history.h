#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "history/attempt_view.h"
#include "history/step_set.h"
#include "tensortap/reader.h"

namespace tensortap::detail {

/// Which attempt's records count at each step, after restarts and rollbacks.
///
/// - An attempt succeeds the earlier ones of its rank, and those of other ranks that had ended
///   before it began. So the shards of two launches never mix, even if the job has shrunk.
/// - A successor that trains takes over a name, in each mode, from the first step at which it
///   has a record of it, of any kind.
/// - A successor that does not train takes over only the steps at which it has one.
///
/// It reads what it needs when first asked, and remembers that: make one for each question. With
/// no successor it reads nothing. One thread at a time.
class History {
 public:
  /// Calls `visit(name, mode, steps)` for an attempt's records, maybe several times for a name.
  using NameVisitor = std::function<void(std::string_view, std::string_view, StepRange)>;
  using NameLister = std::function<void(AttemptView&, const NameVisitor&)>;

  /// Of the query's ranks and attempt, for its mode and the names that match `pattern`.
  History(const Reader& reader, const Query& query, std::string_view pattern = "*");
  /// Of `attempts`, which are sorted, for the name or pattern and the mode of `names`. A caller
  /// that knows each attempt's names already may give `list_names`.
  History(std::filesystem::path run, std::vector<AttemptId> attempts, const Selection& names,
          NameLister list_names = {});

  [[nodiscard]] const std::filesystem::path& run() const noexcept { return run_; }
  [[nodiscard]] std::span<const AttemptId> attempts() const noexcept { return attempts_; }

  bool has_successor(AttemptId id) { return !successors(id).empty(); }
  /// The steps at which the attempt's records of that name no longer count. Valid as long as this.
  const StepSet& taken_over(AttemptId id, std::string_view name, std::string_view mode);
  bool counts(AttemptId id, std::string_view name, std::string_view mode, std::int64_t step) {
    return !taken_over(id, name, mode).holds(step);
  }

  /// For a question about one step, which is answered also where the history has dropped that
  /// step: the attempts that may have it, and of whose successors none `has_step`.
  std::vector<AttemptId> latest(const std::function<bool(AttemptView&)>& has_step);

 private:
  using StepsByName = std::map<std::tuple<std::string, std::string>, StepSet, std::less<>>;

  /// The latest first.
  std::vector<AttemptId> successors(AttemptId id);
  std::int64_t started_ns(AttemptId id);
  const StepsByName& taken_by(std::span<const AttemptId> successors);
  void add_taken_by(AttemptId successor, StepsByName& taken) const;

  std::filesystem::path run_;
  std::vector<AttemptId> attempts_;
  std::optional<std::string> name_;
  std::string pattern_;
  std::optional<std::string> mode_;
  NameLister list_names_;
  std::map<AttemptId, std::int64_t> started_ns_;
  std::map<std::vector<AttemptId>, StepsByName> taken_by_;  // the ranks of a launch share one
  std::map<AttemptId, const StepsByName*> taken_from_;
};

/// When the attempt began, or 0 if damage hides that.
std::int64_t start_time(const std::filesystem::path& attempt);

}  // namespace tensortap::detail
