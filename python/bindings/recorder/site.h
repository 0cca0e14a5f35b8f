#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <memory>
#include <string_view>

#include "tensortap/capture/hooks.h"

namespace tensortap::bindings {

/// Where the tensors of one name go. Nothing is ever due for a name that was refused.
class Site {
 public:
  Site(std::shared_ptr<detail::Hooks> hooks, std::string_view name)
      : hooks_(std::move(hooks)), handle_(hooks_->site(name)) {}

  [[nodiscard]] detail::Hooks& hooks() const noexcept { return *hooks_; }
  [[nodiscard]] detail::Site* handle() const noexcept { return handle_; }

  [[nodiscard]] std::uint8_t due_outputs() const noexcept {
    return handle_ != nullptr ? hooks_->wanted(*handle_) : 0;
  }
  [[nodiscard]] std::uint32_t next_call() const noexcept {
    return handle_ != nullptr ? hooks_->next_call(*handle_) : 0;
  }

  /// Gives any torch.Tensor to the listeners that want it.
  void take(nanobind::handle tensor, std::uint32_t call, bool provisional) const;

 private:
  std::shared_ptr<detail::Hooks> hooks_;
  detail::Site* handle_;
};

/// The torch.Tensor that this thread is handing to the listeners.
nanobind::handle offered_tensor() noexcept;

}  // namespace tensortap::bindings
