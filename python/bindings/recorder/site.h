#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "tensortap/capture/engine.h"

namespace tensortap::bindings {

/// Where the tensors of one name go. Nothing is ever due for a name that was refused, and
/// those of a name past the limit are only counted.
class Site {
 public:
  Site(std::shared_ptr<detail::Engine> engine, std::string_view name)
      : engine_(std::move(engine)), handle_(engine_->router().site(name)) {
    if (handle_ == nullptr) refused_name_ = std::make_shared<const std::string>(name);
  }

  [[nodiscard]] detail::Engine& engine() const noexcept { return *engine_; }
  [[nodiscard]] detail::Site* handle() const noexcept { return handle_; }

  [[nodiscard]] std::uint8_t due_outputs() const noexcept {
    if (handle_ != nullptr) return engine_->router().wanted(*handle_);
    return engine_->router().wanted_past_limit(*refused_name_) ? detail::want_reduced : 0;
  }
  [[nodiscard]] std::uint32_t next_call() const noexcept {
    return handle_ != nullptr ? engine_->router().next_call(*handle_) : 0;
  }

  /// Gives any torch.Tensor to the listeners that want it.
  void take(nanobind::handle tensor, std::uint32_t call, bool provisional) const;
  /// The same for a tensor whose place among the ranks is known: see `set_place`.
  void take_at(std::string_view place, nanobind::handle tensor, std::uint32_t call,
               bool provisional) const;
  /// The attributes, a JSON object or nothing, that tell where the next records lie in the whole.
  void set_place(std::string_view place) const noexcept;

 private:
  std::shared_ptr<detail::Engine> engine_;
  detail::Site* handle_;
  std::shared_ptr<const std::string> refused_name_;
};

/// The torch.Tensor that this thread is handing to the listeners.
nanobind::handle offered_tensor() noexcept;

}  // namespace tensortap::bindings
