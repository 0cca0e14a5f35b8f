#pragma once

#include <string_view>
#include <vector>

#include "tensortap/capture/router.h"
#include "tensortap/kind.h"
#include "tensortap/settings/settings.h"

namespace tensortap::detail {

/// What hooks need to serve the AttentionListeners, whose results they work out themselves and
/// store with `Taker::log_summary`. Any thread may call any member.
class Attention {
 public:
  Attention(Routing& routing, Attempts& attempts) noexcept
      : routing_(routing), attempts_(attempts) {}

  /// Those that are due, and whose patterns take this module's path.
  [[nodiscard]] std::vector<ListenerSpec> listeners_of(std::string_view module) const;
  /// Counts a result as dropped, and warns once for each `why`.
  void drop(Site& site, Kind kind, std::string_view why) noexcept;

 private:
  Routing& routing_;
  Attempts& attempts_;
};

}  // namespace tensortap::detail
