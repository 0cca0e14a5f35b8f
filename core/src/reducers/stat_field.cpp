#include "tensortap/core/stat_field.h"

#include <array>
#include <limits>
#include <string>

#include "tensortap/core/text.h"
#include "tensortap/error.h"

namespace tensortap::detail {
namespace {

template <auto Member>
double member(const Stats& stats) noexcept {
  return static_cast<double>(stats.*Member);
}

template <auto Method>
double derived(const Stats& stats) noexcept {
  return (stats.*Method)();
}

constexpr auto fields = std::to_array<StatField>({
    {"count", member<&Stats::count>},
    {"nan", member<&Stats::nan>},
    {"posinf", member<&Stats::posinf>},
    {"neginf", member<&Stats::neginf>},
    {"zero", member<&Stats::zero>},
    {"min", member<&Stats::min>},
    {"max", member<&Stats::max>},
    {"absmax", derived<&Stats::absmax>},
    {"mean", member<&Stats::mean>},
    {"std", member<&Stats::std>},
    {"rms", derived<&Stats::rms>},
    {"l2", derived<&Stats::l2>},
});

}  // namespace

std::span<const StatField> stat_fields() noexcept { return fields; }

const StatField& stat_field(std::string_view name) {
  for (const StatField& field : fields) {
    if (field.name == name) return field;
  }
  std::string message = "there is no statistic '" + printable(name) + "'. Use one of";
  for (const StatField& field : fields) {
    message.append(" ").append(field.name).append(&field == &fields.back() ? "." : ",");
  }
  throw BadValueError(message);
}

Stats stats_of_zeros(std::uint64_t count) noexcept {
  if (count == 0) return {};
  return {.count = count, .zero = count, .min = 0, .max = 0, .mean = 0, .std = 0};
}

double norm_of(const Stats& stats) noexcept {
  if (stats.nan != 0) return std::numeric_limits<double>::quiet_NaN();
  if (stats.posinf != 0 || stats.neginf != 0) return std::numeric_limits<double>::infinity();
  return stats.l2();
}

}  // namespace tensortap::detail
