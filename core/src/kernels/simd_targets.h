#pragma once

// Include before Highway. Leaves the baseline, AVX2, AVX-512 and NEON: the others would only cost
// compile time. A better target has a lower bit, which lets this name targets that Highway 1.0
// lacks. Arm's begin at bit 15.
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | (HWY_AVX3 - 1) | ((HWY_NEON - 1) & ~((1LL << 15) - 1)))
