#pragma once

#include <string>

namespace tensortap::detail::gpu {

/// The kernels as a cubin for `sm_<architecture>`: from the user's cache folder, or else compiled
/// by the NVRTC that PyTorch brings. Throws Error.
std::string kernel_image(int architecture);

}  // namespace tensortap::detail::gpu
