#include <ATen/record_function.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/variable.h>
#include <torch/nn/modules/container/sequential.h>

#include <atomic>
#include <string>
#include <utility>

#include "offer.h"
#include "site_cache.h"
#include "tensortap/torch.h"

namespace tensortap::detail {
namespace {

using torch::autograd::variable_list;

/// Where the gradient of one call of `tap` belongs.
struct Destination {
  std::weak_ptr<Engine> engine;
  Site* site;
  std::uint32_t call;
  std::uint64_t step_token;
};

/// Tells whether a tensor's memory has been written to since now, without keeping it alive.
class WriteWatch {
 public:
  explicit WriteWatch(const at::Tensor& tensor)
      : counter_(tensor.unsafeGetTensorImpl()->version_counter()),
        version_(counter_.current_version()) {}
  [[nodiscard]] bool written() const { return counter_.current_version() != version_; }

 private:
  c10::VariableVersion counter_;
  std::uint32_t version_;
};

/// Sees the gradient of one output of a graph node, and passes all of them on unchanged.
class GradientHook : public torch::autograd::FunctionPreHook {
 public:
  GradientHook(const at::Tensor& output, Destination destination)
      : output_number_(static_cast<std::size_t>(output.output_nr())),
        destination_(std::move(destination)) {}

  variable_list operator()(const variable_list& gradients) final {
    const std::shared_ptr<Engine> engine = destination_.engine.lock();
    if (!engine || !gradients[output_number_].defined() || !sees_whole_gradient()) return gradients;
    const Take take{.call = destination_.call};
    const bool is_first = !has_run_.exchange(true);
    try {
      if (!expired()) {
        deliver(*engine, *destination_.site, gradients[output_number_], take);
      } else if (is_first) {  // a leaf's hook also sees the gradients of later steps
        engine->taker().skip_late(*destination_.site, destination_.step_token, take);
      }
    } catch (const std::exception& error) {
      warn_of_failure(*engine, error);
    }
    return gradients;
  }

  /// Whether the step of the forward pass has ended.
  [[nodiscard]] bool expired() const {
    const std::shared_ptr<Engine> engine = destination_.engine.lock();
    return !engine || engine->router().step_token() != destination_.step_token;
  }

 private:
  [[nodiscard]] virtual bool sees_whole_gradient() const { return true; }
  virtual void deliver(Engine& engine, Site& site, const at::Tensor& gradient, Take take) {
    offer(engine, &site, gradient, take);
  }

  std::size_t output_number_;
  Destination destination_;
  std::atomic<bool> has_run_ = false;
};

// Writing to a view in place routes its later uses around its own node, to its base's. So a view
// gets a hook on each, and by the time of backward it is known which one has the whole gradient.

class ViewHook final : public GradientHook {
 public:
  ViewHook(const at::Tensor& view, Destination destination)
      : GradientHook(view, std::move(destination)), watch_(view) {}

 private:
  [[nodiscard]] bool sees_whole_gradient() const override { return !watch_.written(); }

  WriteWatch watch_;
};

class BaseHook final : public GradientHook {
 public:
  BaseHook(const at::Tensor& view, const at::Tensor& base, Destination destination)
      : GradientHook(base, std::move(destination)), watch_(view) {
    const bool same_elements = !view.is_nested() && !base.is_nested() && view.is_contiguous() &&
                               base.is_contiguous() && view.numel() == base.numel() &&
                               view.dtype() == base.dtype() && view.is_conj() == base.is_conj() &&
                               view.is_neg() == base.is_neg() &&
                               view.storage_offset() == base.storage_offset();
    if (same_elements) shape_.emplace(view.sizes());
  }

 private:
  [[nodiscard]] bool sees_whole_gradient() const override { return watch_.written(); }
  void deliver(Engine& engine, Site& site, const at::Tensor& gradient, Take take) override {
    if (!shape_) {
      return engine.taker().skip(
          site,
          "it is the gradient of a slice or permutation that was then changed in "
          "place; tap a clone of it, or use the out-of-place operator",
          take);
    }
    const at::DisableRecordFunctionGuard no_trace;
    offer(engine, &site, gradient.detach().reshape(*shape_), take);
  }

  WriteWatch watch_;
  std::optional<at::DimVector> shape_;
};

void hook_gradient(const at::Tensor& tensor, Destination destination) {
  const auto& node = tensor.grad_fn();
  if (!node) {
    // A leaf outlives its steps, and would gather a hook in each.
    std::erase_if(torch::autograd::impl::hooks(tensor), [](const auto& hook) {
      const auto* ours = dynamic_cast<const GradientHook*>(hook.get());
      return ours != nullptr && ours->expired();
    });
    torch::autograd::impl::add_hook(tensor,
                                    std::make_unique<GradientHook>(tensor, std::move(destination)));
  } else if (tensor.is_view() && tensor._base().grad_fn()) {
    const at::Tensor base(tensor._base());
    node->add_tensor_pre_hook(std::make_unique<ViewHook>(tensor, destination));
    base.grad_fn()->add_tensor_pre_hook(
        std::make_unique<BaseHook>(tensor, base, std::move(destination)));
  } else {
    node->add_tensor_pre_hook(std::make_unique<GradientHook>(tensor, std::move(destination)));
  }
}

struct TapSites {
  Site* activation = nullptr;
  Site* gradient = nullptr;
};

TapSites sites_of_tap(const std::shared_ptr<Engine>& engine, std::string_view name) {
  thread_local SiteCache<TapSites> cache;
  return cache.find(engine, name, [&] {
    if (name.empty()) {
      engine->warn_once("tap without a name", describe(Outcome::empty_name));
      return TapSites{};
    }
    return TapSites{engine->router().site("act/" + std::string(name)),
                    engine->router().site("act_grad/" + std::string(name))};
  });
}

void tap_due(const std::shared_ptr<Engine>& engine, std::string_view name,
             const at::Tensor& tensor) noexcept {
  try {
    const TapSites sites = sites_of_tap(engine, name);
    if (name.empty() || !tensor.defined()) return;
    std::uint32_t call = 0;
    if (sites.activation != nullptr) {
      call = engine->router().next_call(*sites.activation);
      offer(*engine, sites.activation, tensor, {.call = call});
    } else {
      engine->taker().skip_past_limit("act/" + std::string(name));
    }
    if (!tensor.requires_grad() || !c10::GradMode::is_enabled()) return;
    if (sites.gradient == nullptr) {
      engine->taker().skip_past_limit("act_grad/" + std::string(name));
    } else if (is_wanted(*engine, sites.gradient)) {
      hook_gradient(tensor, {engine, sites.gradient, call, engine->router().step_token()});
    } else {
      announce(*engine, sites.gradient, tensor);
    }
  } catch (const std::exception& error) {
    warn_of_failure(*engine, error);
  }
}

}  // namespace
}  // namespace tensortap::detail

namespace tensortap {

at::Tensor tap(Recorder& recorder, std::string_view name, at::Tensor tensor) noexcept {
  const std::shared_ptr<detail::Engine> engine = detail::engine_of(recorder);
  if (engine && engine->router().any_due()) detail::tap_due(engine, name, tensor);
  return tensor;
}

at::Tensor tap_sequential(Recorder& recorder, torch::nn::SequentialImpl& sequential,
                          const at::Tensor& input, std::string_view path) {
  const std::shared_ptr<detail::Engine> engine = detail::engine_of(recorder);
  if (!engine || !engine->router().any_due() || sequential.is_empty())
    return sequential.forward(input);

  const auto children = sequential.named_children();
  std::string name = path.empty() ? std::string() : std::string(path) + '.';
  const std::size_t stem = name.size();
  auto child = children.begin();
  std::optional<torch::nn::AnyValue> value;
  for (torch::nn::AnyModule& module : sequential) {
    value = value ? module.any_forward(std::move(*value)) : module.any_forward(input);
    name.replace(stem, std::string::npos, (child++)->key());
    if (const auto* output = value->try_get<at::Tensor>()) detail::tap_due(engine, name, *output);
  }
  return value->get<at::Tensor>();
}

}  // namespace tensortap
