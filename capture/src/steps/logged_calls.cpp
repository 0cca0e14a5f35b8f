#include "steps/logged_calls.h"

#include "routing/site.h"
#include "steps/step_stack.h"

namespace tensortap::detail {
namespace {

thread_local std::optional<std::uint32_t> offered_call;

}  // namespace

OfferedCall::OfferedCall(std::uint32_t call) noexcept : outer_(std::exchange(offered_call, call)) {}

OfferedCall::~OfferedCall() { offered_call = outer_; }

std::optional<std::uint32_t> OfferedCall::current() noexcept { return offered_call; }

std::uint32_t LoggedCalls::next(Site& site, const Moment& moment) {
  std::uint32_t call = site.calls.next(moment.mode, moment.step);
  const std::optional<std::uint32_t> offered = offered_call;
  if (!offered) return call;
  const std::scoped_lock lock(mutex_);
  Used& used = used_[{&site, moment.mode}];
  if (std::exchange(used.step, moment.step) != moment.step) used.calls.clear();
  if (used.calls.insert(*offered).second) return *offered;
  while (!used.calls.insert(call).second) ++call;
  return call;
}

}  // namespace tensortap::detail
