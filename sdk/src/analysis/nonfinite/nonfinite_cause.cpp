#include "analysis/nonfinite/nonfinite_cause.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "analysis/wording.h"

namespace tensortap::detail {
namespace {

constexpr std::size_t most_feeds = 8;

std::string_view owner_of(const StepTensor& tensor) { return role_of(tensor.name).owner; }

Diagnosis::Tensor tensor_of(const StepTensor& tensor) {
  return {.name = std::string(tensor.name),
          .mode = std::string(tensor.mode),
          .step = tensor.step,
          .call = tensor.call,
          .rank = tensor.rank,
          .attempt = tensor.attempt,
          .dtype = tensor.dtype,
          .shape = {tensor.shape.begin(), tensor.shape.end()},
          .stats = *tensor.stats,
          .kind = tensor.stats_from};
}

class Explainer {
 public:
  Explainer(StepReader& steps, Failure& failure, Diagnosis& out)
      : steps_(steps),
        reader_(steps.reader()),
        out_(out),
        tensors_(failure.tensors),
        first_(failure.first),
        culprit_(failure.culprit()),
        owner_(owner_of(culprit_)),
        stats_(*culprit_.stats) {}

  void run() {
    out_.first_nonfinite = tensor_of(culprit_);
    out_.arose_at_step = culprit_.step;
    const Family family = culprit_.family;
    if (family == Family::param || family == Family::optim) {
      explain_update();
    } else if (family == Family::op || family == Family::op_grad) {
      explain_operator();
    } else if (is_forward(family)) {
      explain_forward();
    } else if (family == Family::input_grad) {
      explain_input_gradient();
    } else if (culprit_.stage == Stage::update && !is_logged(family)) {
      explain_optimizer_step();
    } else if (family == Family::act_grad || family == Family::grad) {
      explain_backward();
    } else if (family == Family::buffer) {
      explain_buffer();
    } else {
      explain_logged();
    }
    if (out_.origin.empty()) out_.origin = out_.phase;
  }

 private:
  template <typename... Arguments>
  void say(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    out_.cause.push_back(fmt::format(format, std::forward<Arguments>(arguments)...));
  }

  /// Shows the tensor, and gives its statistics.
  const Stats* feed(StepTensor& tensor) {
    if (&tensor == &culprit_ || !tensor.measure(reader_, steps_.on_damage())) return nullptr;
    const bool shown = std::ranges::any_of(out_.fed_by, [&](const Diagnosis::Tensor& fed) {
      return fed.name == tensor.name && fed.step == tensor.step && fed.call == tensor.call;
    });
    if (!shown && out_.fed_by.size() < most_feeds) out_.fed_by.push_back(tensor_of(tensor));
    return &*tensor.stats;
  }

  /// Shows `owner`'s tensors of one family, and gives their statistics together.
  std::optional<Stats> feed(StepTensors& tensors, Family family, std::string_view owner,
                            std::optional<std::uint32_t> call = {}) {
    std::optional<Stats> all;
    for (StepTensor& tensor : tensors) {
      if (tensor.family != family || owner_of(tensor) != owner || is_norm(tensor) ||
          tensor.call != call.value_or(tensor.call)) {
        continue;
      }
      if (const Stats* stats = feed(tensor)) (all ? *all : all.emplace()).merge(*stats);
    }
    return all;
  }

  void feed_parameters(std::string_view module) {
    for (StepTensor& tensor : tensors_) {
      if (tensor.family == Family::param && parent_of(owner_of(tensor)) == module) feed(tensor);
    }
  }

  static bool is_norm(const StepTensor& tensor) {
    return tensor.number && !role_of(tensor.name).prefix.empty();
  }

  /// The place of the last tensor of `family` before the place `end`.
  [[nodiscard]] std::optional<std::size_t> last_before(std::size_t end, Family family) const {
    while (end-- > 0) {
      if (tensors_[end].family == family && tensors_[end].name != culprit_.name) return end;
    }
    return std::nullopt;
  }

  [[nodiscard]] bool step_has(Family family) const {
    return std::ranges::find(tensors_, family, &StepTensor::family) != tensors_.end();
  }

  /// Shows the module's inputs or, without those, the output that came before its own.
  std::optional<Stats> feed_inputs(std::string_view module, std::uint32_t call) {
    if (auto inputs = feed(tensors_, Family::input, module, call)) return inputs;
    const auto output = std::ranges::find_if(tensors_, [&](const StepTensor& tensor) {
      return tensor.family == Family::act && tensor.call == call && owner_of(tensor) == module;
    });
    if (output == tensors_.end()) return std::nullopt;
    const auto before =
        last_before(static_cast<std::size_t>(output - tensors_.begin()), Family::act);
    const Stats* stats = before ? feed(tensors_[*before]) : nullptr;
    return stats != nullptr ? std::optional(*stats) : std::nullopt;
  }

  void explain_forward() {
    out_.phase = "forward";
    const auto before = last_before(first_, Family::act);
    if (culprit_.family == Family::input) {
      if (owner_ == root_module || !before) {
        out_.origin = "data";
        say("It entered the forward pass with the batch: look at the data of this step.");
        return;
      }
      out_.module = parent_of(owner_);
      say("It arose in the forward pass, in the code between {} and {}.",
          spoken(owner_of(tensors_[*before])), owner_);
      feed(tensors_[*before]);
      guess_at_values(std::nullopt);
      return;
    }
    out_.module = owner_;
    const bool has_inputs = std::ranges::any_of(tensors_, [&](const StepTensor& tensor) {
      return tensor.family == Family::input && owner_of(tensor) == owner_;
    });
    const bool after_a_child = before && is_inside(owner_of(tensors_[*before]), owner_);
    if (has_inputs || after_a_child) {
      say("It arose in the forward pass, inside {}{}.", spoken(owner_),
          after_a_child ? fmt::format(", after {}", owner_of(tensors_[*before])) : "");
    } else if (before) {
      say("It arose in the forward pass, in {} or in the code just before it.", spoken(owner_));
    } else {
      say("It arose in the forward pass, at the first output that was captured: look at the data "
          "of this step, and at {}.",
          spoken(owner_));
    }
    if (after_a_child) feed(tensors_[*before]);
    guess_at_values(feed_inputs(owner_, culprit_.call));
    feed_parameters(owner_);
    if (!step_has(Family::param)) {
      out_.not_captured.emplace_back(
          "This step's parameters, so the update before it may have spoiled them.");
    }
  }

  void explain_operator() {
    const bool forward = culprit_.family == Family::op;
    out_.op = operator_of(culprit_.name);
    if (*out_.op != owner_) out_.module = owner_;  // LibTorch's operators stand under no module
    out_.phase = forward ? "forward" : "backward";
    say("It arose in the {} pass, in the operator {}{}.", out_.phase, *out_.op,
        out_.module ? fmt::format(" of {}", spoken(owner_)) : "");
    const auto before = last_before(first_, culprit_.family);
    const Stats* input = before ? feed(tensors_[*before]) : nullptr;
    if (forward) guess_at_values(input != nullptr ? std::optional(*input) : std::nullopt);
    feed(tensors_, forward ? Family::input : Family::act_grad, owner_);
    feed_parameters(owner_);
  }

  void explain_input_gradient() {
    out_.phase = "backward";
    out_.module = owner_;
    say("It arose in the backward pass, in {}{}.", spoken(owner_),
        feed(tensors_, Family::act_grad, owner_, culprit_.call) ? "" : " or in a later layer");
    feed(tensors_, Family::act, owner_, culprit_.call);
    feed_parameters(owner_);
  }

  void explain_optimizer_step() {
    out_.phase = "update";
    if (culprit_.family == Family::final_grad) {
      say("It arose after the backward pass, where gradients are clipped or reduced.");
    } else {
      say("It arose in the optimizer's update at the end of this step.");
    }
    for (const Family family : {Family::grad, Family::final_grad, Family::param, Family::optim}) {
      feed(tensors_, family, owner_);
    }
  }

  void guess_at_values(const std::optional<Stats>& inputs) {
    if (culprit_.stats_from != Kind::stats) return;
    const auto limit = overflow_limit(culprit_.dtype);
    const bool only_minus = stats_.nan + stats_.posinf == 0;
    const auto row = static_cast<std::uint64_t>(culprit_.shape.empty() ? 0 : culprit_.shape.back());
    const bool whole_rows = row > 1 && stats_.nan > 0 && stats_.nan % row == 0;
    const bool large = limit && (stats_.absmax() > *limit / 100 ||
                                 (inputs && inputs->absmax() > std::sqrt(*limit)));
    if (whole_rows && inputs && inputs->neginf >= row) {
      say("Whole rows are NaN and -inf went in, as when a softmax meets a fully masked row.");
    } else if (large || (culprit_.dtype == DType::float16 && stats_.nan == 0 && !only_minus)) {
      say("It looks like an overflow: {} ends at {:.5g}.", to_string(culprit_.dtype), *limit);
    } else if (only_minus) {
      say("Only -inf and no NaN is what the logarithm of zero gives.");
    } else if (whole_rows && stats_.min >= 0 && stats_.max <= 1) {
      say("Whole rows are NaN and the rest lies from 0 to 1, as when a softmax meets a fully "
          "masked row.");
    }
  }

  /// The module whose backward ran last before the culprit's gradient.
  std::optional<std::size_t> last_sound_gradient() {
    auto last = last_before(first_, Family::act_grad);
    // A container has the same gradient as its last child, and reports it second.
    while (last) {
      const auto earlier = last_before(*last, Family::act_grad);
      if (!earlier || !is_inside(owner_of(tensors_[*earlier]), owner_of(tensors_[*last]))) break;
      const auto& child = tensors_[*earlier].stats;
      const auto& container = tensors_[*last].stats;
      if (!child || !container || child->min != container->min || child->max != container->max)
        break;
      last = earlier;
    }
    return last;
  }

  void explain_backward() {
    out_.phase = "backward";
    if (culprit_.family == Family::grad) {
      out_.module = parent_of(owner_);
      say("It arose in the backward pass, {}.",
          feed(tensors_, Family::act_grad, *out_.module)
              ? fmt::format("inside {}", spoken(*out_.module))
              : fmt::format("in {} or in a later layer", spoken(*out_.module)));
      feed_inputs(*out_.module, 0);
      feed(tensors_, Family::param, owner_);
      return;
    }
    const auto last = last_sound_gradient();
    if (!last) {
      say("It arose at the start of the backward pass: look at the loss function, and at what "
          "lies between it and {}.",
          spoken(owner_));
      feed(tensors_, Family::act, owner_, culprit_.call);
      return;
    }
    StepTensor& sound = tensors_[*last];
    out_.module = owner_of(sound);
    say("It arose in the backward pass, in {} or in the code between that and {}.",
        spoken(*out_.module), spoken(owner_));
    const Stats* gradient = feed(sound);
    const auto output = feed(tensors_, Family::act, *out_.module, sound.call);
    feed(tensors_, Family::act, owner_, culprit_.call);
    feed_parameters(*out_.module);
    const auto limit = overflow_limit(culprit_.dtype);
    if (output && output->zero > 0 && output->zero >= stats_.nan + stats_.posinf + stats_.neginf) {
      say("The output of {} has zeros, where the slope of sqrt, a norm or a fractional power is "
          "infinite.",
          spoken(*out_.module));
    } else if (limit && gradient != nullptr && gradient->absmax() > *limit / 100) {
      say("It looks like an overflow: {} ends at {:.5g}.", to_string(culprit_.dtype), *limit);
    }
  }

  void explain_update() {
    // Validation sees the parameters after its step's update.
    const bool training = culprit_.mode == "train";
    Query query{.mode = "train", .rank = culprit_.rank, .attempt = culprit_.attempt};
    query.stop = training ? culprit_.step : stop_after(culprit_.step);
    std::vector<std::int64_t> steps = reader_.steps(culprit_.name, query);
    if (steps.empty() && !training) {
      query.mode = culprit_.mode;
      query.stop = culprit_.step;
      steps = reader_.steps(culprit_.name, query);
    }
    if (steps.empty()) {
      out_.phase = "unknown";
      out_.arose_at_step.reset();
      say("This is its first record: look at how it was initialised or loaded, and at any update "
          "before this step.");
      return;
    }
    out_.phase = "update";
    out_.arose_at_step = steps.back();
    if (steps.back() == culprit_.step || steps.back() + 1 == culprit_.step) {
      say("It arose in the optimizer's update at the end of step {}.", steps.back());
    } else {
      say("It arose in one of the optimizer's updates since step {}, when it was last finite.",
          steps.back());
    }
    StepTensors before = steps_.read(query, steps.back());
    const auto gradient = feed(before, Family::grad, owner_);
    feed(before, Family::param, owner_);
    feed(before, Family::optim, owner_);
    if (!gradient) {
      out_.not_captured.emplace_back("Its gradient, so a backward pass may have been the cause.");
    } else if (!has_nonfinite(*gradient) && stats_.nan > 0 && gradient->zero > 0) {
      say("Its gradient was finite but had zeros, which Adam with eps=0 turns into 0/0. In "
          "float16, a small eps rounds to 0.");
    } else if (!has_nonfinite(*gradient)) {
      say("Its gradient was finite: look at the learning rate, eps and the optimizer's state.");
    }
  }

  void explain_buffer() {
    out_.phase = "forward";
    out_.module = parent_of(owner_);
    say("It is a buffer, so it most likely arose in the forward pass of {}, or else in other code "
        "that writes it.",
        spoken(*out_.module));
    feed_inputs(*out_.module, 0);
  }

  void explain_logged() {
    if (culprit_.family == Family::loss) {
      out_.phase = step_has(Family::act) ? "forward" : "unknown";
      const auto output = last_before(first_, Family::act);
      if (output && feed(tensors_[*output]) != nullptr) {
        say("It arose in the forward pass, after the last captured output: look at the loss "
            "function and its targets.");
      } else {
        say("No activation was captured before it, so it may have arisen anywhere.");
      }
    } else if (culprit_.family == Family::grad_norm) {
      out_.phase = "backward";
      say("It is a norm, so it most likely arose in the backward pass.");
    } else {
      out_.phase = "unknown";
      say("All that was captured before it in the step is finite: look at the code that makes it.");
    }
  }

  StepReader& steps_;
  const Reader& reader_;
  Diagnosis& out_;
  StepTensors& tensors_;
  std::size_t first_;
  const StepTensor& culprit_;
  std::string_view owner_;
  const Stats& stats_;
};

}  // namespace

void explain_nonfinite(StepReader& steps, Failure& failure, Diagnosis& diagnosis) {
  Explainer(steps, failure, diagnosis).run();
}

}  // namespace tensortap::detail
