#include "reducers/call_masks.h"

#include <algorithm>

#include "tensortap/core/tensor_copy.h"

namespace tensortap::detail {
namespace {

/// `input/<module>:`, or nothing for a name without parts, as C++ programs may choose.
std::string_view caller_of(std::string_view input) noexcept {
  const std::size_t colon = input.find(':');
  return input.substr(0, colon == std::string_view::npos ? 0 : colon + 1);
}

}  // namespace

CallMasks::OfStep& CallMasks::of_step(const Moment& moment) {
  OfStep& step = by_mode_[moment.mode];
  if (step.token != moment.token) step = {.token = moment.token};
  return step;
}

void CallMasks::begin_call(const Site& inputs, const Moment& moment) {
  const auto is_input = [&](const Masks::value_type& mask) {
    return mask.first == &inputs || mask.first->name.starts_with(inputs.name + ":");
  };
  const std::scoped_lock lock(mutex_);
  OfStep& step = of_step(moment);
  if (std::ranges::none_of(*step.latest, is_input)) return;
  Masks masks = *step.latest;
  std::erase_if(masks, is_input);
  step.latest = std::make_shared<Masks>(std::move(masks));
}

void CallMasks::set(const Site& mask, const TensorView& values, const Moment& moment) {
  std::vector<std::byte> elements(values.byte_count());
  copy_row_major(values, 0, elements);
  std::vector<double> numbers(values.element_count());
  widen(values.dtype, elements.data(), numbers);
  auto made = std::make_shared<PositionMask>();
  made->shape.assign(values.shape.begin(), values.shape.end());
  made->kept.resize(numbers.size());
  std::ranges::transform(numbers, made->kept.begin(), [](double number) { return number != 0; });

  const std::scoped_lock lock(mutex_);
  OfStep& step = of_step(moment);
  Masks masks = *step.latest;
  masks[&mask] = std::move(made);
  step.latest = std::make_shared<Masks>(std::move(masks));
}

void CallMasks::note_input(std::string_view name, std::span<const std::int64_t> shape,
                           const Moment& moment) {
  const std::scoped_lock lock(mutex_);
  OfStep& step = of_step(moment);
  Masks masks = *step.latest;
  for (auto& [site, mask] : masks) {
    if (site->name == name) return;
    const std::size_t rank = mask->shape.size();
    if (caller_of(site->name) != caller_of(name) || rank == 0 || rank > shape.size() ||
        !std::equal(mask->shape.begin(), mask->shape.end() - 1, shape.begin())) {
      continue;
    }
    auto told = std::make_shared<PositionMask>(*mask);
    told->input_lengths.push_back(shape[rank - 1]);
    mask = std::move(told);
  }
  step.latest = std::make_shared<Masks>(std::move(masks));
}

void CallMasks::note_call(const Site& site, std::uint32_t call, const Moment& moment) {
  const std::scoped_lock lock(mutex_);
  OfStep& step = of_step(moment);
  step.by_call[{&site, call}] = step.latest;
}

CallMasks::MaskPtr CallMasks::find(const Site& mask, const Site& site, std::uint32_t call,
                                   const Moment& moment) {
  const std::scoped_lock lock(mutex_);
  const OfStep& step = of_step(moment);
  const auto noted = step.by_call.find({&site, call});
  // A mask's own call is counted before it is read.
  const bool is_noted = noted != step.by_call.end() && &site != &mask;
  const Masks& masks = is_noted ? *noted->second : *step.latest;
  const auto found = masks.find(&mask);
  return found == masks.end() ? nullptr : found->second;
}

}  // namespace tensortap::detail
