#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "steps/step_stack.h"

namespace tensortap::detail {

/// Knows where each WindowListener's latest steps began. For the thread that begins steps.
class WindowClock {
 public:
  /// Notes a step whose first record will have `seq`. Returns the window's floor: the records
  /// below it have aged out.
  std::uint64_t begin_step(const Moment& moment, ListenerSet skipped, std::uint64_t seq);

 private:
  struct History {
    ListenerSpec listener;
    std::uint64_t token = 0;  ///< of its latest step
    std::deque<std::uint64_t> seqs{};
  };

  std::vector<History> histories_;
};

}  // namespace tensortap::detail
