#include "steps/steering.h"

#include <limits>
#include <string>

#include "tensortap/error.h"

namespace tensortap::detail {
namespace {

/// The pattern that matches `name` alone.
std::string literal_pattern(std::string_view name) {
  std::string pattern;
  for (const char letter : name) {
    const bool special = letter == '*' || letter == '?' || letter == '[';
    pattern += special ? std::string{'[', letter, ']'} : std::string{letter};
  }
  return pattern;
}

}  // namespace

void Steering::take_order(std::int64_t step, std::string_view mode) noexcept {
  taken_ = mailbox_.orders_given;
  step_ = step;
  mode_ = is_refusal(check_name(mode)) ? 0 : routing_.texts.intern(mode);
  const wire::Order& order = mailbox_.order;
  try {
    if (order.is_peek != 0) return begin_peek(order.subject.get(), mode);
    const Value value = Value::parse(order.value.get());
    routing_.planner.with_settings(
        [&](SettingsStack& settings) { settings.set(order.subject.get(), value); });
    routing_.steps.replan();
    reply(true, "");
  } catch (const std::exception& error) {
    reply(false, error.what());
  }
}

void Steering::begin_peek(std::string_view name, std::string_view mode) {
  const Plan& plan = routing_.planner.plan(mode);
  if (!plan.enabled) throw BadValueError("capture.enabled is false in this step. Set it to true.");
  if (plan.listeners.size() == max_listeners) {
    throw BadValueError("the job has as many listeners as there may be, and a peek needs one.");
  }
  routing_.planner.set_peek(ListenerSpec{.type = ListenerType::tensor,
                                         .patterns = {literal_pattern(name)},
                                         .start = std::numeric_limits<std::int64_t>::min(),
                                         .modes = {std::string(mode)}});
  peeking_ = true;
}

void Steering::end_peek() noexcept {
  peeking_ = false;
  try {
    routing_.planner.set_peek(std::nullopt);
    routing_.steps.replan();
    reply(true, "");
  } catch (const std::exception& error) {
    reply(false, error.what());
  }
}

void Steering::reply(bool done, std::string_view message) noexcept {
  wire::Reply& reply = mailbox_.reply;
  reply.id = mailbox_.order.id;
  reply.step = step_;
  reply.mode = journal_.make_known(mode_) ? mode_ : 0;
  reply.done = done ? 1 : 0;
  reply.compiled = routing_.compiled ? 1 : 0;
  reply.message.set(message);
  mailbox_.orders_answered = taken_;
}

}  // namespace tensortap::detail
