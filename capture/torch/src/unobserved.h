#pragma once

#include <ATen/record_function.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

namespace tensortap::detail {

/// Keeps the operators that we run out of the trainer's graph, its autocast, its profile and our
/// own trace.
struct Unobserved {
  c10::NoGradGuard no_grad;
  c10::impl::ExcludeDispatchKeyGuard no_autocast{c10::autocast_dispatch_keyset};
  at::DisableRecordFunctionGuard no_trace;
};

}  // namespace tensortap::detail
