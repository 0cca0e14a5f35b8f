#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <utility>
#include <vector>

#include "history/attempt_view.h"

namespace tensortap::detail {

/// What a search for one name in one attempt has met, to decide whether damage bears on its answer.
class FaultLog {
 public:
  void found_in(Series series) { found_.at(slot_of(series)) = true; }
  [[nodiscard]] FaultVisitor faults_in(Series series) {
    return [this, series](const Fault& fault) {
      constexpr std::size_t most = 4096;
      if (faults_.size() == most) fault.raise();
      faults_.emplace_back(series, fault);
    };
  }

  /// Throws DamageError if the answer may be incomplete, unless `harmless(series, fault)`.
  template <typename Harmless>
  void check(Harmless harmless) const {
    const bool found = std::ranges::find(found_, true) != found_.end();
    for (const auto& [series, fault] : faults_) {
      // A name keeps to its series, so nameless damage in another is not its own.
      const bool of_others = !fault.name && (fault.unlikely || !found_.at(slot_of(series)));
      if (!(found && of_others) && !harmless(series, fault)) fault.raise();
    }
  }
  void check() const {
    check([](Series, const Fault&) { return false; });
  }

 private:
  std::array<bool, series_count> found_{};
  std::vector<std::pair<Series, Fault>> faults_;
};

}  // namespace tensortap::detail
