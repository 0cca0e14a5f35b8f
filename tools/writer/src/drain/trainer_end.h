#pragma once

#include <optional>
#include <string>

#include "tensortap/core/file.h"

namespace tensortap::writer {

/// Finds out how a trainer died, as far as a process that is not its parent can.
class TrainerEnd {
 public:
  /// For a trainer that died before this process began.
  TrainerEnd() = default;
  /// Holds on to the process, so that another that gets its number is not taken for it.
  explicit TrainerEnd(int pid);

  /// For a trainer that has gone without closing its Recorder: a sentence for the run's status.
  [[nodiscard]] std::string describe() const;

 private:
  /// As `wait` would give it.
  [[nodiscard]] std::optional<int> wait_status() const;

  detail::Fd process_;
  detail::Fd stat_file_;
};

}  // namespace tensortap::writer
