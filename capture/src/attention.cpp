#include "tensortap/capture/attention.h"

#include <fmt/format.h>

#include <cstddef>

#include "lifecycle/attempts.h"
#include "routing/patterns.h"
#include "routing/routing.h"

namespace tensortap::detail {

std::vector<ListenerSpec> Attention::listeners_of(std::string_view module) const {
  const Moment moment = routing_.steps.now();
  std::vector<ListenerSpec> found;
  for (std::size_t index = 0; index < moment.plan->listeners.size(); ++index) {
    const ListenerSpec& listener = moment.plan->listeners[index];
    if ((moment.due >> index & 1U) != 0 && measures_attention_of(listener, module)) {
      found.push_back(listener);
    }
  }
  return found;
}

void Attention::drop(Site& site, Kind kind, std::string_view why) noexcept {
  const Moment moment = routing_.steps.now();
  if (!attempts_.is_open() || moment.due == 0) return;
  attempts_.current().sender.give_up(site, {.step = moment.step, .mode = moment.mode, .kind = kind},
                                     wire::Reason::unsupported);
  routing_.warnings.once(why, [&] {
    return fmt::format("{} is not measured: {}. Such results are counted as dropped.", site.name,
                       why);
  });
}

}  // namespace tensortap::detail
