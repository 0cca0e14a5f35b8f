#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

#include "history/attempt_view.h"

namespace tensortap::detail {

/// Some of the points of one name and mode. It holds only during the visit.
struct PointBatch {
  std::string_view name;
  std::string_view mode;
  std::uint32_t name_id = 0;  ///< stands for `name` throughout the attempt
  std::span<const Point> points;
};

/// Visits the selected points, replaced ones too, each name's in the order of storing. It takes
/// them from the name indexes where there are some. `words` has a bit for each word of Point::body
/// that is needed. `wants` may narrow the selection's names further.
void read_points(AttemptView& view, Series series, const Selection& selection, unsigned words,
                 const std::function<void(const PointBatch&)>& visit,
                 const FaultVisitor& on_fault = {},
                 const std::function<bool(std::string_view)>& wants = {});

}  // namespace tensortap::detail
