#include "tensortap/listener.h"

#include <new>

#include "steps/logged_calls.h"
#include "tensortap/capture/engine.h"

namespace tensortap {

Listener::Listener(Patterns patterns, ListenerOptions options)
    : Listener(detail::ListenerType::custom, std::move(patterns), std::move(options)) {}

Listener::Listener(detail::ListenerType type, Patterns patterns, ListenerOptions options,
                   std::int64_t window_steps)
    : spec_{.type = type,
            .patterns = std::move(patterns.list),
            .name = std::move(options.name),
            .exclude = std::move(options.exclude.list),
            .every = options.every,
            .start = options.start,
            .stop = options.stop,
            .modes = std::move(options.modes),
            .window_steps = window_steps,
            .per = std::move(options.per.list),
            .extra = std::move(options.extra.list),
            .index = std::move(options.index),
            .mask = std::move(options.mask)} {
  detail::validate(spec_);
}

std::optional<std::uint32_t> Listener::call() noexcept { return detail::OfferedCall::current(); }

Outcome Listener::log(std::string_view name, const TensorView& value) noexcept {
  if (engine_ == nullptr) return Outcome::closed;
  if (spec_.name.empty() || name.empty()) return engine_->taker().log(name, value, std::nullopt);
  try {
    return engine_->taker().log(spec_.name + "/" + std::string(name), value, std::nullopt);
  } catch (const std::bad_alloc&) {
    return Outcome::name_too_long;
  }
}

std::optional<Outcome> detail::log_on_device(Listener& listener, std::string_view name,
                                             DeviceTensor& value) {
  if (listener.engine_ == nullptr) return Outcome::closed;
  const std::string& own = listener.spec_.name;
  const std::string prefix = own.empty() || name.empty() ? "" : own + "/";
  return listener.engine_->taker().log_on_device(prefix + std::string(name), value, std::nullopt);
}

}  // namespace tensortap
