#pragma once

#include <atomic>
#include <bit>
#include <exception>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "routing/planner.h"
#include "tensortap/listener.h"
#include "warnings.h"

namespace tensortap::detail {

/// Runs the hooks of the user's own listeners, and disables one that throws.
class CustomListeners {
 public:
  explicit CustomListeners(Warnings& warnings) : warnings_(warnings) {}

  /// At set-up. They take the first places of every Plan, in this order.
  void add(std::shared_ptr<Listener> listener, std::string description);

  [[nodiscard]] ListenerSet enabled() const noexcept {
    return enabled_.load(std::memory_order_relaxed);
  }
  [[nodiscard]] const std::vector<std::shared_ptr<Listener>>& all() const noexcept {
    return listeners_;
  }

  template <typename Hook>
  void call(ListenerSet which, std::string_view hook_name, const Hook& hook) noexcept {
    for (ListenerSet left = which & enabled(); left != 0; left &= left - 1) {
      const auto index = static_cast<std::size_t>(std::countr_zero(left));
      try {
        hook(*listeners_[index]);
      } catch (const std::exception& error) {
        disable(index, hook_name, error.what());
      } catch (...) {
        disable(index, hook_name, "an unknown exception");
      }
    }
  }

 private:
  void disable(std::size_t index, std::string_view hook_name, std::string_view error) noexcept;

  Warnings& warnings_;
  std::vector<std::shared_ptr<Listener>> listeners_;
  std::vector<std::string> descriptions_;
  std::atomic<ListenerSet> enabled_ = 0;
};

}  // namespace tensortap::detail
