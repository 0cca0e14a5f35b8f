#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "history/attempt_view.h"
#include "tensortap/reader.h"

namespace tensortap::detail {

inline constexpr std::string_view train_mode = "train";

/// The default mode is the first in this order: training, and then the others by their names.
inline bool mode_precedes(std::string_view a, std::string_view b) noexcept {
  return std::pair(a != train_mode, a) < std::pair(b != train_mode, b);
}

/// Turns a Query into the attempts and the mode to read. It remembers only where the run is.
class RunView {
 public:
  explicit RunView(std::filesystem::path path) : path_(std::move(path)) {}

  [[nodiscard]] const std::filesystem::path& path() const noexcept { return path_; }

  /// Those of the query's rank, or of every rank. Sorted.
  [[nodiscard]] std::vector<AttemptId> attempts(const Query& query) const;

  /// Answers from the given attempts, which are sorted, and says whether it found anything.
  using Answer = std::function<bool(std::vector<AttemptId>, const Selection&)>;

  /// Calls `answer` with the query's rank and mode, or with the defaults for `name`'s records of
  /// the given kinds, or of any. It tries the usual defaults first, which spares a search.
  void resolve(std::string_view name, const Query& query, std::span<const Kind> kinds,
               const Answer& answer) const;

 private:
  [[nodiscard]] std::vector<int> ranks(const Query& query) const;
  [[nodiscard]] std::vector<AttemptId> attempts(int rank, const Query& query) const;
  [[nodiscard]] std::optional<std::string> default_mode(const Selection& name,
                                                        std::span<const Kind> kinds,
                                                        std::span<const AttemptId> attempts) const;

  std::filesystem::path path_;
};

/// From `start` to before `stop`.
StepRange steps_of(const Query& query);

/// The names that match `pattern`, with the query's mode and call, at any step.
Selection select_names(std::string_view pattern, const Query& query);

}  // namespace tensortap::detail
