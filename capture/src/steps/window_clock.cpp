#include "steps/window_clock.h"

#include <algorithm>
#include <bit>

namespace tensortap::detail {

std::uint64_t WindowClock::begin_step(const Moment& moment, ListenerSet skipped,
                                      std::uint64_t seq) {
  std::uint64_t floor = seq;
  for (ListenerSet left = moment.plan->windows; left != 0; left &= left - 1) {
    const auto index = static_cast<std::size_t>(std::countr_zero(left));
    const ListenerSpec& listener = moment.plan->listeners[index];
    auto history = std::ranges::find(histories_, listener, &History::listener);
    if (history == histories_.end()) history = histories_.insert(history, {.listener = listener});
    const bool due = (moment.due & ~skipped & (ListenerSet{1} << index)) != 0;
    if (due && std::exchange(history->token, moment.token) != moment.token) {
      history->seqs.push_back(seq);
      // The step that begins now comes on top, since a kill may cut it short.
      if (std::cmp_greater(history->seqs.size() - 1, listener.window_steps)) {
        history->seqs.pop_front();
      }
    }
    const bool stopped = listener.stop && moment.step >= *listener.stop;
    if (!stopped && !history->seqs.empty()) floor = std::min(floor, history->seqs.front());
  }
  return floor;
}

}  // namespace tensortap::detail
