#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "alerts/episodes.h"
#include "alerts/measurement.h"
#include "tensortap/core/health/baseline.h"
#include "tensortap/settings/settings.h"

namespace tensortap::writer {

/// One of `alerts.rules`, applied to one name in one mode. Plain data, so it can be saved as bytes.
class RuleWatch {
 public:
  /// How the record breaks `rule`, if it does and that is new: "is 12, above 10".
  std::optional<std::string> look(const detail::AlertRule& rule, const Measurement& measured);

 private:
  [[nodiscard]] double least_spread() const noexcept;

  detail::Baseline baseline_;
  Episodes episodes_;
  std::uint8_t values_astray_ = 0;
};

}  // namespace tensortap::writer
