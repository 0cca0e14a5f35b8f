#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "routing/site.h"
#include "steps/step_stack.h"
#include "tensortap/tensor_view.h"

namespace tensortap::detail {

/// Where a listener's `mask` tensor is not zero.
struct PositionMask {
  std::vector<std::int64_t> shape;
  std::vector<std::uint8_t> kept;  ///< row-major
  /// What the call's other inputs have in place of its last extent.
  std::vector<std::int64_t> input_lengths;
};

/// Remembers which masks each call of a step came with, since its backward may run after other
/// calls. Any thread may call it.
class CallMasks {
 public:
  using MaskPtr = std::shared_ptr<const PositionMask>;

  /// Forgets the masks among a module's inputs. `inputs` is its `input/<module>`.
  void begin_call(const Site& inputs, const Moment& moment);
  void set(const Site& mask, const TensorView& values, const Moment& moment);
  void note_input(std::string_view name, std::span<const std::int64_t> shape, const Moment& moment);
  /// This call of `site` belongs to the model call in progress.
  void note_call(const Site& site, std::uint32_t call, const Moment& moment);

  /// The mask of that call or, if it was not noted, the latest. Null if there was none.
  MaskPtr find(const Site& mask, const Site& site, std::uint32_t call, const Moment& moment);

 private:
  using Masks = std::map<const Site*, MaskPtr>;
  struct OfStep {
    std::uint64_t token = 0;
    std::shared_ptr<const Masks> latest = std::make_shared<Masks>();
    std::map<std::pair<const Site*, std::uint32_t>, std::shared_ptr<const Masks>> by_call{};
  };

  OfStep& of_step(const Moment& moment);

  std::mutex mutex_;
  std::map<std::uint32_t, OfStep> by_mode_;
};

}  // namespace tensortap::detail
