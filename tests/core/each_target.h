#pragma once

#include <gtest/gtest.h>

#include <array>
#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "kernels/simd_targets.h"

namespace tensortap::testing {

/// Runs a test once for each instruction set that the kernels have and this processor supports.
class EachTarget : public ::testing::TestWithParam<detail::InstructionSet> {
 public:
  static std::vector<ParamType> targets() {
    std::vector<ParamType> sets{ParamType::baseline, ParamType::avx2, ParamType::avx512};
    std::erase_if(sets, [](ParamType set) { return set > detail::instruction_set(); });
    return sets;
  }
  static std::string name(const ::testing::TestParamInfo<ParamType>& info) {
    return std::array{"baseline", "avx2", "avx512"}.at(static_cast<std::size_t>(info.param));
  }

 protected:
  void SetUp() override { best_ = std::exchange(detail::instruction_set(), GetParam()); }
  void TearDown() override { detail::instruction_set() = best_; }

 private:
  ParamType best_{};
};

}  // namespace tensortap::testing
