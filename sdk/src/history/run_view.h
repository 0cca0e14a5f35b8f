#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "history/attempt_view.h"
#include "tensortap/reader.h"

namespace tensortap::detail {

/// Turns a Query into the attempts and the mode to read. It remembers only where the run is.
class RunView {
 public:
  explicit RunView(std::filesystem::path path) : path_(std::move(path)) {}

  [[nodiscard]] const std::filesystem::path& path() const noexcept { return path_; }

  /// Those of the query's rank, or of every rank. Sorted.
  [[nodiscard]] std::vector<AttemptId> attempts(const Query& query) const;

  /// Answers from the given ranks' attempts, each rank's latest first, and says whether it found
  /// anything.
  using Ranks = std::span<const std::vector<AttemptId>>;
  using Answer = std::function<bool(Ranks ranks, std::string_view mode)>;

  /// Calls `answer` with the query's rank and mode, or with the defaults for `name`'s records of
  /// the given kinds. It tries the usual defaults first, which spares a search of the whole run.
  void resolve(std::string_view name, const Query& query,
               std::span<const std::optional<Kind>> kinds, const Answer& answer) const;

 private:
  [[nodiscard]] std::vector<int> ranks(const Query& query) const;
  [[nodiscard]] std::vector<AttemptId> attempts(int rank, const Query& query) const;
  [[nodiscard]] std::optional<std::string> default_mode(std::string_view name, const Query& query,
                                                        std::span<const std::optional<Kind>> kinds,
                                                        Ranks ranks) const;

  std::filesystem::path path_;
};

/// From `start` to before `stop`.
StepRange steps_of(const Query& query);

/// The names that match `pattern`, with the query's mode and call, at any step.
Selection select_names(std::string_view pattern, const Query& query);

}  // namespace tensortap::detail
