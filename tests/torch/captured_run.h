#pragma once

#include <gtest/gtest.h>
#include <torch/types.h>

#include <algorithm>
#include <string>
#include <vector>

#include "support/temp_folder.h"
#include "tensortap/reader.h"
#include "tensortap/torch.h"

namespace tensortap::testing {

using Names = std::vector<std::string>;

/// A Recorder with its real writer, and ways to check what it has stored.
class CapturedRun {
 public:
  explicit CapturedRun(const Listeners& listeners = {TensorListener("*")})
      : recorder(folder_ / "run", listeners, {{"ring.size", "4MiB"}},
                 {.warn = [this](std::string_view text) { warnings.append(text); }}) {}

  Reader reader() {
    recorder.flush();
    return Reader(folder_ / "run");
  }

  /// Whether the record has the dtype, the shape and the bits of `expected`.
  ::testing::AssertionResult holds(const std::string& name, std::int64_t step,
                                   const at::Tensor& expected, const Query& query = {}) {
    const std::optional<Record> record = reader().load(name, step, query);
    if (!record) return ::testing::AssertionFailure() << name << " is missing";
    if (to_string(record->dtype) != c10::getDtypeNames(expected.scalar_type()).first ||
        record->shape != expected.sizes().vec()) {
      return ::testing::AssertionFailure()
             << name << " is " << to_string(record->dtype) << at::IntArrayRef(record->shape);
    }
    const at::Tensor dense = expected.contiguous();
    const std::span bytes(static_cast<const std::byte*>(dense.data_ptr()), dense.nbytes());
    if (!std::ranges::equal(record->bytes, bytes)) {
      return ::testing::AssertionFailure() << name << " has other values";
    }
    return ::testing::AssertionSuccess();
  }

  [[nodiscard]] bool warned_of(std::string_view text) const {
    return warnings.find(text) != std::string::npos;
  }

 private:
  TempFolder folder_;

 public:
  std::string warnings;
  Recorder recorder;
};

}  // namespace tensortap::testing
