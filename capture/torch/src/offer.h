#pragma once

#include <ATen/core/Tensor.h>

#include <span>

#include "tensortap/capture/engine.h"

namespace tensortap::detail {

/// Hands `tensor` to the listeners that want `site`, or counts it as skipped with the reason. If
/// none does, only announces it. Ignores an undefined tensor.
void offer(Engine& engine, Site* site, const at::Tensor& tensor, Take take = {}) noexcept;

struct Offered {
  Site* site;
  at::Tensor tensor;
};
/// `offer` for each, with one launch for neighbours on a GPU.
void offer_together(Engine& engine, std::span<const Offered> tensors, Take take);

/// Hands over the parameter whose gradient `site` is, if its mask is still to be made from it.
void offer_weights(Engine& engine, Site* site, const at::Tensor& parameter) noexcept;

/// Tells the survey of the first step that `site` will hold something like `tensor`.
void announce(Engine& engine, Site* site, const at::Tensor& tensor) noexcept;

inline bool is_wanted(Engine& engine, Site* site) noexcept {
  return site != nullptr && engine.router().wanted(*site) != 0;
}

/// Says, once, that hooking failed. The trainer goes on.
void warn_of_failure(Engine& engine, const std::exception& error) noexcept;

}  // namespace tensortap::detail
