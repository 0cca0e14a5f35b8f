#pragma once

#include <optional>

#include "gpu/readings.h"
#include "lifecycle/attempts.h"

namespace tensortap::detail {

/// What the kernel must do of a readable tensor for `listeners`: a result for each of the Route's
/// reductions that they want and that fits the tensor. Nothing if one of them needs the host.
std::optional<gpu::TensorWork> work_for(Attempt& attempt, const Site& site, const Route& route,
                                        ListenerSet listeners, const TensorView& tensor);

}  // namespace tensortap::detail
