#include "ranks/total_norm.h"

#include <fmt/format.h>

#include <cmath>
#include <cstdint>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "history/step_lookup.h"
#include "tensortap/core/text.h"
#include "tensortap/storage/replacements.h"

namespace tensortap::detail {
namespace {

constexpr std::string_view total_suffix = "/__all__";

struct NormRecord {
  std::uint32_t name = 0;
  const Share* share = nullptr;
  Point point;
};

}  // namespace

bool is_total_norm(std::string_view name, const Share& share) {
  return name.ends_with(total_suffix) &&
         name.substr(0, name.size() - total_suffix.size()) == share.norm;
}

void add_norms_of_totals(AttemptView& view, const Selection& totals, const StepSet& taken_over,
                         Whole<PointSum>& whole) {
  const std::string_view total_name = totals.name.value_or("");
  std::map<std::int64_t, double> sums;
  for (const FoundRow& found : find_records(view, Kind::tensor, totals)) {
    if (!taken_over.holds(found.row.step)) sums[found.row.step] = found.row.slice().value;
  }
  if (sums.empty()) return;

  const std::string_view listener = total_name.substr(0, total_name.size() - total_suffix.size());
  std::map<std::int64_t, std::vector<NormRecord>> norms;
  std::unordered_map<std::uint32_t, std::string> names;
  std::unordered_map<std::uint32_t, const Share*> shares;
  const auto keep = [&](const SegmentPtr& segment, const Row& row, std::uint64_t) {
    if (!row.has(Row::scalar) || !sums.contains(row.step)) return;
    const std::string_view name = segment->texts().text(row.name).value_or("");
    const Share*& share = shares[row.attributes];
    if (share == nullptr) {
      share = &whole.share(name, segment->texts().text(row.attributes).value_or(""));
    }
    if (share->norm != listener || name == total_name) return;
    names.try_emplace(row.name, name);
    norms[row.step].push_back({row.name, share, Point::of(row, Series::values)});
  };
  view.scan(Series::values, {.mode = totals.mode, .steps = totals.steps}, {.row = keep});

  for (const auto& [step, total] : sums) {
    drop_replaced(
        norms[step],
        [](const NormRecord& norm) { return RecordIdentity{0, norm.point.call(), norm.name}; },
        [](const NormRecord& norm) { return norm.point.has(Row::replaces); });
    long double squares = 0;
    for (const NormRecord& norm : norms[step]) {
      whole.add(names[norm.name], norm.point.call(), *norm.share, norm.point);
      squares += static_cast<long double>(norm.point.value()) * norm.point.value();
    }
    const auto root = static_cast<double>(std::sqrt(squares));
    if (root < total * (1 - 1e-9) || (std::isnan(total) && !std::isnan(root))) {
      throw Error(fmt::format(
          "rank {} lacks some of the norms that make {} at step {}. `tensortap status` and "
          "`tensortap verify` say why. Name one rank to read its own total.",
          view.id().rank, printable(total_name), step));
    }
    whole.finish_step(step);
  }
}

}  // namespace tensortap::detail
