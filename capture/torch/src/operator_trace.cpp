#include <ATen/record_function.h>
#include <c10/util/ThreadLocalDebugInfo.h>

#include <string>
#include <utility>
#include <vector>

#include "offer.h"
#include "site_cache.h"
#include "tensortap/torch.h"

namespace tensortap::detail {
namespace {

constexpr std::string_view aten = "aten::";

/// A callback is a bare function. This slot, which LibTorch carries over to autograd's threads
/// along with the callback, tells it which Recorder it serves.
const auto trace_slot = c10::DebugInfoKind::PRODUCER_INFO;

struct TraceTarget : c10::DebugInfoBase {
  explicit TraceTarget(std::shared_ptr<Engine> target) : engine(std::move(target)) {}
  std::shared_ptr<Engine> engine;
};

const TraceTarget* current_target() {
  return dynamic_cast<const TraceTarget*>(c10::ThreadLocalDebugInfo::get(trace_slot));
}

/// How many operators this thread is inside. Those that one runs for itself are not of interest.
thread_local int operator_depth = 0;

bool gives_uninitialised_memory(std::string_view name) {
  return name.starts_with("empty") || name.starts_with("new_empty") || name.starts_with("resize");
}

/// `name` is extended for each part of a tuple or a list.
void offer_parts(const std::shared_ptr<Engine>& engine, std::string& name,
                 const c10::IValue& value);

template <typename Values>
void offer_each(const std::shared_ptr<Engine>& engine, std::string& name, const Values& values) {
  const std::size_t stem = name.size();
  for (std::size_t index = 0; index < values.size(); ++index) {
    name.append(1, ':').append(std::to_string(index));
    offer_parts(engine, name, values[index]);
    name.resize(stem);
  }
}

void offer_parts(const std::shared_ptr<Engine>& engine, std::string& name,
                 const c10::IValue& value) {
  if (value.isTensorList()) return offer_each(engine, name, value.toListRef());
  if (!value.isTensor() || !value.toTensor().defined()) return;
  thread_local SiteCache<Site*> cache;
  Site* site = cache.find(engine, name, [&] { return engine->router().site(name); });
  if (site != nullptr)
    offer(*engine, site, value.toTensor(), {.call = engine->router().next_call(*site)});
}

std::unique_ptr<at::ObserverContext> enter_operator(const at::RecordFunction& function) {
  if (std::string_view(function.name()).starts_with(aten)) ++operator_depth;
  return nullptr;
}

void leave_operator(const at::RecordFunction& function, at::ObserverContext* /*unused*/) {
  std::string_view operator_name = function.name();
  if (!operator_name.starts_with(aten) || --operator_depth != 0) return;
  operator_name.remove_prefix(aten.size());
  const TraceTarget* target = current_target();
  if (target == nullptr || !target->engine->router().any_due() ||
      gives_uninitialised_memory(operator_name)) {
    return;
  }
  try {
    // A listener may run operators of its own.
    const at::DisableRecordFunctionGuard no_trace;
    thread_local std::string name;
    name.assign("op/").append(operator_name);
    const std::vector<c10::IValue>& outputs = function.outputs();
    if (outputs.size() == 1) return offer_parts(target->engine, name, outputs.front());
    offer_each(target->engine, name, outputs);
  } catch (const std::exception& error) {
    warn_of_failure(*target->engine, error);
  }
}

}  // namespace
}  // namespace tensortap::detail

namespace tensortap {

class OperatorTrace::Installed {
 public:
  explicit Installed(std::shared_ptr<detail::Engine> engine)
      : callback_(detail::current_target() == nullptr ? add_callback() : none),
        target_(detail::trace_slot, std::make_shared<detail::TraceTarget>(std::move(engine))) {}
  Installed(const Installed&) = delete;
  Installed& operator=(const Installed&) = delete;
  ~Installed() {
    if (callback_ != none) at::removeCallback(callback_);
  }

 private:
  /// A trace inside another borrows its callback.
  static constexpr at::CallbackHandle none = at::INVALID_CALLBACK_HANDLE;

  static at::CallbackHandle add_callback() {
    return at::addThreadLocalCallback(
        at::RecordFunctionCallback(detail::enter_operator, detail::leave_operator)
            .needsOutputs(true)
            .scopes({at::RecordScope::FUNCTION}));
  }

  at::CallbackHandle callback_;
  c10::DebugInfoGuard target_;
};

OperatorTrace::OperatorTrace(Recorder& recorder) {
  std::shared_ptr<detail::Engine> engine = detail::engine_of(recorder);
  if (engine && (engine->router().step_token() == 0 ||
                 engine->router().prefix_is_due("op/", /*by_any_pattern=*/true))) {
    installed_ = std::make_unique<Installed>(std::move(engine));
  }
}

OperatorTrace::~OperatorTrace() = default;

}  // namespace tensortap
