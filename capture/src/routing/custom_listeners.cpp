#include "routing/custom_listeners.h"

#include <fmt/format.h>

namespace tensortap::detail {

void CustomListeners::add(std::shared_ptr<Listener> listener, std::string description) {
  enabled_ |= ListenerSet{1} << listeners_.size();
  listeners_.push_back(std::move(listener));
  descriptions_.push_back(std::move(description));
}

void CustomListeners::disable(std::size_t index, std::string_view hook_name,
                              std::string_view error) noexcept {
  enabled_ &= ~(ListenerSet{1} << index);
  warnings_.once(std::to_string(index), [&] {
    return fmt::format(
        "The listener {} is disabled for the rest of the run, because its {} failed: {}",
        descriptions_[index], hook_name, error);
  });
}

}  // namespace tensortap::detail
