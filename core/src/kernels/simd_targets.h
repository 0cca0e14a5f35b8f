#pragma once

#include <cstdint>
#include <type_traits>

// Include before Highway. Leaves the baseline, AVX2, AVX-512 and NEON: the others would only cost
// compile time. A better target has a lower bit, which lets this name targets that Highway 1.0
// lacks. Arm's begin at bit 15.
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | (HWY_AVX3 - 1) | ((HWY_NEON - 1) & ~((1LL << 15) - 1)))

/// The best version of a kernel that this processor runs. Highway's own dispatch would need its
/// shared library, for the one question that the compiler answers here.
#define TENSORTAP_FOR_THIS_CPU(kernel)                                                     \
  ::tensortap::detail::best_version(&HWY_STATIC_DISPATCH(kernel), HWY_CHOOSE_AVX2(kernel), \
                                    HWY_CHOOSE_AVX3(kernel))

namespace tensortap::detail {

enum class InstructionSet : std::uint8_t { baseline, avx2, avx512 };

/// The best that the kernels may use. Tests lower it.
inline InstructionSet& instruction_set() noexcept {
  static InstructionSet best = [] {
#ifdef __x86_64__
    __builtin_cpu_init();
    if (__builtin_cpu_supports("x86-64-v4")) return InstructionSet::avx512;
    if (__builtin_cpu_supports("x86-64-v3")) return InstructionSet::avx2;
#endif
    return InstructionSet::baseline;
  }();
  return best;
}

/// A version that was not compiled is null.
template <typename Kernel>
Kernel best_version(Kernel baseline, std::type_identity_t<Kernel> avx2,
                    std::type_identity_t<Kernel> avx512) noexcept {
  const InstructionSet best = instruction_set();
  if (best == InstructionSet::avx512 && avx512 != nullptr) return avx512;
  return best != InstructionSet::baseline && avx2 != nullptr ? avx2 : baseline;
}

}  // namespace tensortap::detail
