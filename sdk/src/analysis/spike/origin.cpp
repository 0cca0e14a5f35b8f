#include "analysis/spike/origin.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "analysis/spike/samples.h"
#include "analysis/wording.h"

namespace tensortap::detail {
namespace {

/// An output that changed by less may only show another batch.
constexpr double telling_factor = 1.5;
/// How many records before its effect a sudden cause may lie, and how unsure a gradual beginning
/// is.
constexpr std::uint64_t longest_delay = 10;

using ClueList = std::vector<const Clue*>;

std::string factor_text(const Clue& clue) {
  if (clue.usual <= 0 || clue.value <= 0)
    return fmt::format("went from {:.3g} to {:.3g}", clue.usual, clue.value);
  return fmt::format("{} {:.3g} times", clue.rose() ? "grew" : "shrank", clue.factor());
}

/// Whether `later` began more than `longest_delay` of its records after `step`.
bool is_long_after(const Clue& later, std::int64_t step) {
  return later.step > step && steps_between(step, later.step) / longest_delay >
                                  steps_between(later.previous_step, later.step);
}

class OriginSearch {
 public:
  OriginSearch(StepReader& steps, const Changes& changes, Diagnosis& out)
      : steps_(steps), changes_(changes), out_(out) {
    // An old shift that everything has lived with is not the cause of what happens now.
    const Clue* effect = first([&](const Clue& clue) {
      return out.first_spike ? clue.name == out.first_spike->name : clue.is_loss && clue.rose();
    });
    for (const Clue& clue : changes.clues) {
      if (effect == nullptr || clue.gradual || !is_long_after(*effect, clue.step))
        clues_.push_back(&clue);
    }
  }

  void run() {
    const Clue* const in_batch = first_sign_in_a_batch();
    const std::optional<Update> update = first_update();
    if (update && (in_batch == nullptr || comes_first(*update, *in_batch))) {
      blame_update(*update);
    } else if (in_batch != nullptr) {
      blame_batch(*in_batch);
    } else if (!clues_.empty()) {
      set_origin("unknown", clues_.front()->step);
    }
    // A blip that had ended before the cause came is noise.
    for (const Clue* clue : clues_) {
      if (clue->lasting || clue->step >= out_.arose_at_step) out_.changed.push_back(*clue);
    }
    if (out_.changed.empty() && changes_.judged.empty() && !changes_.tensors.empty()) {
      out_.complete = false;
      out_.not_captured.emplace_back(
          "Enough earlier steps to know what is usual, which takes nine.");
    }
  }

 private:
  /// A sign that parameters were changed more than usual.
  struct Update {
    std::int64_t step = 0;  ///< at whose end
    const Clue* clue = nullptr;
    std::string sentence;
    std::optional<std::string> module{};
  };

  template <typename Predicate>
  [[nodiscard]] const Clue* first(const Predicate& predicate) const {
    const auto found = std::ranges::find_if(changes_.clues, predicate);
    return found == changes_.clues.end() ? nullptr : &*found;
  }

  template <typename Predicate>
  [[nodiscard]] ClueList all(const Predicate& predicate) const {
    ClueList found;
    for (const Clue* clue : clues_) {
      if (predicate(*clue)) found.push_back(clue);
    }
    return found;
  }

  template <typename Predicate>
  [[nodiscard]] std::size_t judged(const Predicate& predicate) const {
    return static_cast<std::size_t>(std::ranges::count_if(changes_.judged, predicate));
  }

  void set_origin(std::string_view origin, std::int64_t step) {
    out_.origin = origin;
    out_.phase = origin == "data" ? "forward" : origin;
    out_.arose_at_step = step;
  }

  /// The earliest of: an output that changed a lot, a loss that rose, and gradients that rose
  /// together. One gradient alone jumps in any healthy run.
  [[nodiscard]] const Clue* first_sign_in_a_batch() const {
    const ClueList gradients =
        all([](const Clue& clue) { return is_gradient(clue.family) && clue.rose(); });
    const auto signs = all([&](const Clue& clue) {
      if (clue.is_loss) return clue.rose();
      if (is_forward(clue.family)) {
        return clue.factor() >= (clue.gradual ? 2 * telling_factor : telling_factor) ||
               clue.name == changes_.first_output || is_the_spike(clue);
      }
      const auto together = std::ranges::count(gradients, clue.step, &Clue::step);
      return is_gradient(clue.family) && clue.rose() &&
             (is_the_spike(clue) || 4 * static_cast<std::size_t>(together) >= judged(is_gradient));
    });
    return signs.empty() ? nullptr : signs.front();
  }

  [[nodiscard]] bool is_the_spike(const Clue& clue) const {
    return out_.first_spike && out_.first_spike->name == clue.name;
  }

  [[nodiscard]] std::optional<Update> first_update() const {
    std::vector<Update> signs;
    for (const Clue* rate :
         all([](const Clue& c) { return c.family == Family::learning_rate && c.rose(); })) {
      signs.push_back({rate->step, rate, fmt::format("{} {}", rate->name, factor_text(*rate))});
    }
    add_parameters(Family::update, signs);
    if (const auto& all_updates = changes_.updates;
        all_updates && (all_updates->gradual || clues_.empty() ||
                        !is_long_after(*clues_.back(), all_updates->step))) {
      signs.push_back({all_updates->previous_step, &*all_updates,
                       fmt::format("the parameters moved about {:.0f} times as far as usual, as "
                                   "after a rise of the learning rate",
                                   std::max(all_updates->factor(), 2.0))});
    }
    // The mean over all parameters dates a slow change better than any one of them.
    if (!changes_.updates || !changes_.updates->gradual) add_parameters(Family::param, signs);
    if (signs.empty()) return std::nullopt;
    return *std::ranges::min_element(signs, {}, &Update::step);
  }

  /// Those of `family` that changed first, with the module that holds them all.
  void add_parameters(Family family, std::vector<Update>& signs) const {
    ClueList moved = all([&](const Clue& clue) {
      // Small parameters grow all through a healthy run, and one update alone is noisy.
      if (clue.measure == "update" && (clue.gradual || changes_.updates)) return false;
      const double needed = clue.gradual ? 5 : (clue.measure == "update" ? 20 : 1);
      return clue.family == family && clue.factor() >= needed &&
             (clue.rose() || family == Family::param);
    });
    if (moved.empty()) return;
    const Clue& lead = *moved.front();
    std::erase_if(moved, [&](const Clue* clue) { return clue->step != lead.step; });
    std::string module = module_of(lead.name).value_or("");
    for (const Clue* clue : moved) {
      const std::string_view owner = role_of(clue->name).owner;
      while (module != root_module && !is_inside(owner, module))
        module = std::string(parent_of(module));
    }
    Update& sign = signs.emplace_back(
        Update{family == Family::param ? lead.previous_step : lead.step, &lead,
               fmt::format("{}{} {}", lead.measure == "update" ? "the update of " : "", lead.name,
                           factor_text(lead))});
    if (moved.size() > 1)
      sign.sentence += fmt::format(", and {} changed with it", count_of(moved.size() - 1, "other"));
    if (module != root_module) {
      sign.module = module;
      sign.sentence += ". Look at the optimizer, and at other code that writes to it";
    }
  }

  [[nodiscard]] static bool comes_first(const Update& update, const Clue& in_batch) {
    if (update.step < in_batch.step) return true;
    // A batch can swell the update of its own step, but not set the learning rate.
    if (update.step == in_batch.step && update.clue->family == Family::learning_rate) return true;
    return update.clue->gradual && in_batch.gradual && !is_long_after(*update.clue, in_batch.step);
  }

  void blame_update(const Update& update) {
    set_origin("update", update.step);
    out_.module = update.module;
    const Clue& clue = *update.clue;
    std::string when = fmt::format("the update at the end of step {}", update.step);
    if (clue.gradual) {
      when = fmt::format("the updates from about step {} on", update.step);
    } else if (clue.step > update.step && steps_between(update.step, clue.step) > 1) {
      when = fmt::format("the updates of {}", steps_text(update.step, clue.step - 1));
    }
    out_.cause.push_back(fmt::format("It began in {}: {}.", when, update.sentence));
  }

  void blame_batch(const Clue& sign) {
    const std::string when = fmt::format(
        "{} step {}{}", sign.gradual ? "from about" : "at", sign.step,
        sign.among_calls
            ? fmt::format(", in call {} of {} (its micro-batch)", sign.call, *sign.among_calls)
            : "");
    const bool knows_outputs =
        judged(is_forward) > (sign.is_loss && is_forward(sign.family) ? 1U : 0U);
    const bool in_layer = is_forward(sign.family) && !sign.is_loss;
    const bool in_gradients = is_gradient(sign.family);
    if (!sign.gradual) blame_samples(steps_, changes_, sign, out_);
    const bool by_samples =
        !out_.samples.empty() && (!in_layer || sign.factor() < 2 * telling_factor);

    if (in_layer && sign.name == changes_.first_output) {
      set_origin("data", sign.step);
      say("It began with the data {}: {}, the first tensor that was captured, {}.", when, sign.name,
          factor_text(sign));
    } else if (by_samples || (sign.is_loss && knows_outputs && !sign.gradual)) {
      set_origin("data", sign.step);
      say("It most likely began with the data {}: {} {}, and nothing before it had changed much.",
          when, sign.name, factor_text(sign));
    } else if (in_layer || (in_gradients && sign.family != Family::grad_norm)) {
      set_origin(in_layer ? "forward" : "backward", sign.step);
      out_.op = operator_of(sign.name);
      if (out_.op != role_of(sign.name).owner) out_.module = module_of(sign.name);
      say("It began in the {} pass {}: {} {}, and nothing before it had changed much.", out_.origin,
          when, sign.name, factor_text(sign));
    } else {
      set_origin("unknown", sign.step);
      say("It began {}, but the records do not show where.", when);
    }
    if (!knows_outputs) {
      out_.not_captured.emplace_back(
          "Statistics of activations, which tell the data from the forward pass.");
    }
    if (judged([](Family family) { return family == Family::param || family == Family::update; }) ==
        0) {
      out_.not_captured.emplace_back(
          "Statistics of parameters, so an update may have been the cause.");
    }
  }

  template <typename... Arguments>
  void say(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    out_.cause.push_back(fmt::format(format, std::forward<Arguments>(arguments)...));
  }

  StepReader& steps_;
  const Changes& changes_;
  Diagnosis& out_;
  ClueList clues_;
};

}  // namespace

void explain_changes(StepReader& steps, const Changes& changes, Diagnosis& diagnosis) {
  OriginSearch(steps, changes, diagnosis).run();
}

}  // namespace tensortap::detail
