#include "tensortap/recorder.h"

#include <exception>

#include "tensortap/capture/engine.h"

namespace tensortap {

Recorder::Recorder(const std::filesystem::path& path, const Listeners& listeners,
                   const Config& config, const detail::Host& host)
    : engine_(detail::Engine::open(path, listeners, config, host)),
      exceptions_at_start_(std::uncaught_exceptions()) {}

// Both keep the engine, so that a moved-from Recorder still answers every call.
Recorder::Recorder(Recorder&& other) noexcept
    : engine_(other.engine_),  // NOLINT(performance-move-constructor-init)
      exceptions_at_start_(other.exceptions_at_start_),
      owns_(std::exchange(other.owns_, false)) {}

Recorder::~Recorder() {
  if (!owns_) return;
  const bool unwinding = std::uncaught_exceptions() > exceptions_at_start_;
  engine_->close(unwinding ? "an exception ended the trainer's Recorder" : "");
}

Scope Recorder::step(std::optional<std::int64_t> step, std::string_view mode) noexcept {
  engine_->stepper().begin(step, mode);
  return {engine_, nullptr};
}

void Recorder::first_step(std::int64_t step) noexcept { engine_->stepper().set_first_step(step); }

Outcome Recorder::record(std::string_view name, const TensorView& tensor) noexcept {
  if (name.starts_with("input/")) engine_->note_input(name, tensor.shape);
  return engine_->taker().record(name, tensor);
}

Outcome Recorder::log(std::string_view name, const TensorView& value,
                      std::optional<std::int64_t> step) noexcept {
  return engine_->taker().log(name, value, step);
}

Outcome Recorder::trigger(std::string_view reason) noexcept {
  return engine_->stepper().trigger(reason);
}

bool Recorder::flush() noexcept { return engine_->flush(); }

Value Recorder::get(std::string_view key) const { return engine_->get(key); }

void Recorder::set(std::string_view key, const Value& value) { engine_->set(key, value); }

Scope Recorder::scoped(const Value& overrides) { return {nullptr, engine_->push_scope(overrides)}; }

void Recorder::close() noexcept { engine_->close(""); }

Scope::~Scope() {
  if (step_of_ && std::uncaught_exceptions() > exceptions_at_start_) {
    step_of_->stepper().note_exception("an exception left the step");
  }
  if (step_of_) step_of_->stepper().end();
  if (restore_) restore_();
}

std::shared_ptr<detail::Engine> detail::engine_of(const Recorder& recorder) noexcept {
  return recorder.engine_;
}

}  // namespace tensortap
