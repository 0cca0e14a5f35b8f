#pragma once

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cstdint>
#include <vector>

namespace tensortap::testing {

/// Runs a test once for each instruction set that the kernels have and this processor supports.
class EachTarget : public ::testing::TestWithParam<std::int64_t> {
 public:
  static std::vector<std::int64_t> targets() {
    std::vector<std::int64_t> result = {HWY_STATIC_TARGET};
    for (const std::int64_t target : {HWY_AVX2, HWY_AVX3, HWY_NEON}) {
      if ((hwy::SupportedTargets() & target) != 0 && target != result[0]) result.push_back(target);
    }
    return result;
  }
  static std::string name(const ::testing::TestParamInfo<std::int64_t>& info) {
    return hwy::TargetName(info.param);
  }

 protected:
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

}  // namespace tensortap::testing
