#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/graph_task.h>
#include <torch/csrc/autograd/variable.h>
#include <torch/nn/module.h>
#include <torch/optim/optimizer.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

#include "offer.h"
#include "optimizer_state.h"
#include "tensortap/torch.h"

namespace tensortap::detail {
namespace {

using torch::optim::Optimizer;
using WeakTensor = c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;

/// A parameter or a buffer. Moving a module to another device or loading a checkpoint replaces a
/// tensor's data and not the tensor, so it can be looked up once.
struct Attached {
  WeakTensor weak;
  Site* site = nullptr;
  const Optimizer* optimizer = nullptr;
  std::map<std::string_view, Site*> state_sites{};

  /// Undefined once the module is gone.
  [[nodiscard]] at::Tensor tensor() const { return at::Tensor(weak.lock()); }
};

/// All that is attached to one Recorder, whose step-end action owns it.
class Attachment : public std::enable_shared_from_this<Attachment> {
 public:
  explicit Attachment(const std::shared_ptr<Engine>& engine) : engine_(engine) {}

  static std::shared_ptr<Attachment> of(const std::shared_ptr<Engine>& engine);

  void add(Engine& engine, const torch::nn::Module& module, const Optimizer* optimizer);

  /// LibTorch's optimizers have no hooks. But a gradient that has just been accumulated has not
  /// been clipped, and the step's first one comes before any update. Gradients are taken together
  /// when the pass ends, unless another hook follows, which may update and clear them.
  void after_accumulation(Site* gradient_site, const at::Tensor& parameter, bool hook_follows) {
    const std::shared_ptr<Engine> engine = engine_.lock();
    if (!engine || !engine->router().any_due()) return;
    offer_parameters_once(*engine);
    offer_weights(*engine, gradient_site, parameter);
    if (hook_follows || !is_wanted(*engine, gradient_site)) {
      offer(*engine, gradient_site, parameter.grad(), {.provisional = true});
    } else {
      offer_after_pass(*engine, {gradient_site, parameter.grad()});
    }
  }

 private:
  using Group = std::map<std::string, Attached>;

  static Attached& add_to(Group& group, const std::string& name, const at::Tensor& tensor);
  void at_step_end(Engine& engine);
  void offer_parameters_once(Engine& engine) noexcept;
  void offer_after_pass(Engine& engine, Offered gradient) noexcept;
  void offer_gradients(Engine& engine) noexcept;
  static void offer_state(Engine& engine, const std::string& name, Attached& parameter);

  std::weak_ptr<Engine> engine_;
  // The steps whose parameters have been offered: the latest, which spares most hooks the lock,
  // those still open around it, and the last to end, which may be entered again.
  std::atomic<std::uint64_t> latest_served_{0};
  std::mutex mutex_;
  std::set<std::uint64_t> open_served_;
  std::uint64_t last_ended_ = 0;
  Group parameters_;
  Group buffers_;
  std::vector<Offered> gradients_;  ///< not yet offered
  int latest_pass_ = -1;            ///< whose end is awaited
};

/// A tensor has room for one such hook, so this one serves every Recorder and calls the one it
/// replaced. It stays after `close`, since removing it could race with a backward pass.
class AccumulationHook final : public torch::autograd::PostAccumulateGradHook {
 public:
  static void install(const at::Tensor& parameter, std::weak_ptr<Attachment> attachment,
                      Site* site) {
    auto& slot = torch::autograd::impl::post_acc_grad_hooks(parameter);
    auto* hook = dynamic_cast<AccumulationHook*>(slot.get());
    if (hook == nullptr) {
      auto created = std::make_unique<AccumulationHook>();
      hook = created.get();
      if (slot) hook->replaced_ = std::move(slot);
      torch::autograd::impl::set_post_acc_grad_hooks(parameter, std::move(created));
    }
    std::erase_if(hook->targets_, [&](const Target& target) {
      return target.attachment.expired() || target.site == site;
    });
    hook->targets_.push_back({std::move(attachment), site});
  }

  void operator()(const at::Tensor& parameter) override {
    for (const Target& target : targets_) {
      if (const auto attachment = target.attachment.lock()) {
        attachment->after_accumulation(target.site, parameter, replaced_ != nullptr);
      }
    }
    if (replaced_) (*replaced_)(parameter);
  }

 private:
  struct Target {
    std::weak_ptr<Attachment> attachment;
    Site* site;
  };
  std::vector<Target> targets_;
  std::unique_ptr<PostAccumulateGradHook> replaced_;
};

std::shared_ptr<Attachment> Attachment::of(const std::shared_ptr<Engine>& engine) {
  static std::mutex mutex;
  static std::vector<std::weak_ptr<Attachment>> all;
  const std::scoped_lock lock(mutex);
  std::erase_if(all, [](const auto& weak) { return weak.expired(); });
  for (const auto& weak : all) {
    auto known = weak.lock();
    if (known && known->engine_.lock() == engine) return known;
  }
  auto created = std::make_shared<Attachment>(engine);
  engine->stepper().at_end([created, owner = engine.get()] { created->at_step_end(*owner); });
  all.push_back(created);
  return created;
}

using NamedTensors = std::vector<std::pair<std::string, at::Tensor>>;

/// A tied tensor keeps its first name, as in Python.
NamedTensors distinct(const torch::OrderedDict<std::string, at::Tensor>& tensors) {
  NamedTensors kept;
  std::unordered_set<const c10::TensorImpl*> seen;
  for (const auto& item : tensors) {
    if (item.value().defined() && seen.insert(item.value().unsafeGetTensorImpl()).second) {
      kept.emplace_back(item.key(), item.value());
    }
  }
  return kept;
}

void require_free_names(const std::map<std::string, Attached>& group, const NamedTensors& tensors) {
  for (const auto& [name, tensor] : tensors) {
    const auto found = group.find(name);
    if (found == group.end() || found->second.weak.expired()) continue;
    if (!found->second.tensor().is_same(tensor)) {
      throw BadValueError("Another attached module also has a tensor named '" + name +
                          "'. Put both modules in a torch::nn::ModuleDict, and attach that.");
    }
  }
}

std::unordered_set<const c10::TensorImpl*> parameters_of(const Optimizer* optimizer) {
  std::unordered_set<const c10::TensorImpl*> parameters;
  if (optimizer == nullptr) return parameters;
  for (const auto& group : optimizer->param_groups()) {
    for (const at::Tensor& tensor : group.params()) parameters.insert(tensor.unsafeGetTensorImpl());
  }
  return parameters;
}

Attached& Attachment::add_to(Group& group, const std::string& name, const at::Tensor& tensor) {
  const auto [entry, added] =
      group.try_emplace(name, Attached{WeakTensor(tensor.getIntrusivePtr())});
  if (!added && entry->second.weak.expired()) {
    entry->second = Attached{WeakTensor(tensor.getIntrusivePtr())};
  }
  return entry->second;
}

void Attachment::add(Engine& engine, const torch::nn::Module& module, const Optimizer* optimizer) {
  const NamedTensors parameters = distinct(module.named_parameters());
  const NamedTensors buffers = distinct(module.named_buffers());
  const auto optimized = parameters_of(optimizer);
  const std::scoped_lock lock(mutex_);
  require_free_names(parameters_, parameters);
  require_free_names(buffers_, buffers);

  for (const auto& [name, tensor] : buffers) {
    add_to(buffers_, name, tensor).site = engine.router().site("buffer/" + name);
  }
  for (const auto& [name, tensor] : parameters) {
    Attached& parameter = add_to(parameters_, name, tensor);
    parameter.site = engine.router().site("param/" + name);
    // Where two optimizers share a model, each keeps its own parameters.
    if (optimizer == nullptr || parameter.optimizer == nullptr ||
        optimized.contains(tensor.unsafeGetTensorImpl())) {
      parameter.optimizer = optimizer;
    }
    // A frozen parameter is hooked too, since it may be thawed later.
    if (tensor.is_leaf() && !tensor.is_inference()) {
      AccumulationHook::install(tensor, weak_from_this(), engine.router().site("grad/" + name));
    }
  }
}

void Attachment::offer_after_pass(Engine& engine, Offered gradient) noexcept {
  try {
    const std::scoped_lock lock(mutex_);
    gradients_.push_back(std::move(gradient));
    const int pass = torch::autograd::get_current_graph_task_id();
    if (std::exchange(latest_pass_, pass) == pass) return;
    torch::autograd::Engine::get_default_engine().queue_callback([self = shared_from_this()] {
      if (const auto open = self->engine_.lock()) self->offer_gradients(*open);
    });
  } catch (const std::exception& error) {
    warn_of_failure(engine, error);
  }
}

void Attachment::offer_gradients(Engine& engine) noexcept {
  try {
    const std::scoped_lock lock(mutex_);
    offer_together(engine, std::exchange(gradients_, {}), {.provisional = true});
  } catch (const std::exception& error) {
    warn_of_failure(engine, error);
  }
}

void Attachment::at_step_end(Engine& engine) {
  offer_gradients(engine);  // of a pass that threw
  if (!engine.router().any_due()) return;
  offer_parameters_once(engine);
  const std::scoped_lock lock(mutex_);
  last_ended_ = engine.router().step_token();
  open_served_.erase(last_ended_);
  for (const auto& [name, buffer] : buffers_) {
    offer(engine, buffer.site, buffer.tensor(), {.provisional = true});
  }
}

void Attachment::offer_parameters_once(Engine& engine) noexcept {
  const std::uint64_t step = engine.router().step_token();
  if (latest_served_.exchange(step) == step) return;
  const bool with_values =
      engine.router().is_discovery_step() || engine.router().prefix_is_due("param/");
  const bool with_state =
      engine.router().is_discovery_step() || engine.router().prefix_is_due("optim/");
  if (!with_values && !with_state) return;
  try {
    const std::scoped_lock lock(mutex_);
    if (step == last_ended_ || !open_served_.insert(step).second) return;
    std::vector<Offered> values;
    for (const auto& [name, parameter] : parameters_) {
      if (with_values) values.push_back({parameter.site, parameter.tensor()});
    }
    offer_together(engine, values, {});
    for (auto& [name, parameter] : parameters_) {
      if (with_state) offer_state(engine, name, parameter);
    }
  } catch (const std::exception& error) {
    warn_of_failure(engine, error);
  }
}

void Attachment::offer_state(Engine& engine, const std::string& name, Attached& parameter) {
  const at::Tensor tensor = parameter.tensor();
  if (parameter.optimizer == nullptr || !tensor.defined()) return;
  const auto& states = parameter.optimizer->state();
  const auto found = states.find(tensor.unsafeGetTensorImpl());
  if (found == states.end() || !found->second) return;
  const std::optional<NamedState> state = name_state(*found->second);
  if (!state) {
    return engine.warn_once("unknown optimizer",
                            "optim/* is not captured, because this optimizer is not one of "
                            "LibTorch's. Store its state with tensortap::log.");
  }
  for (const auto& [part, value] : *state) {
    if (!value.defined()) continue;
    const auto [site, added] = parameter.state_sites.try_emplace(part);
    if (added) site->second = engine.router().site("optim/" + name + ':' + std::string(part));
    offer(engine, site->second, value);
  }
}

void attach_module(Recorder& recorder, const torch::nn::Module& module,
                   const Optimizer* optimizer) {
  if (const auto engine = engine_of(recorder))
    Attachment::of(engine)->add(*engine, module, optimizer);
}

}  // namespace
}  // namespace tensortap::detail

namespace tensortap {

void attach(Recorder& recorder, const torch::nn::Module& module) {
  detail::attach_module(recorder, module, nullptr);
}

void attach(Recorder& recorder, const torch::nn::Module& module,
            const torch::optim::Optimizer& optimizer) {
  detail::attach_module(recorder, module, &optimizer);
}

}  // namespace tensortap
