#include <nanobind/nanobind.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "conversions.h"
#include "tensortap/sdk/scan.h"

namespace nb = nanobind;

// What `tensortap export` needs to read statistics and scalars without a query for each.
namespace tensortap::bindings {
namespace {

/// `_ROW` in tensortap._exchange.exporting.read_ahead.
struct ExportRow {
  std::int64_t step = 0;
  std::uint64_t seq = 0;
  std::int64_t ns_since_epoch = 0;
  std::uint32_t call = 0;
  std::int32_t attempt = 0;
  std::uint32_t name = 0;
  std::uint32_t type = 0;
  std::array<std::uint64_t, 5> counts{};
  std::array<double, 7> measures{};
  std::array<std::byte, 8> scalar{};
  std::uint32_t scalar_size = 0;  ///< 0 for a tensor that must be looked up
  std::uint32_t lossy = 0;
};

struct ExportRows {
  std::vector<ExportRow> rows;
  std::map<std::pair<DType, std::vector<std::int64_t>>, std::uint32_t> types;

  void add(const detail::ScannedRecord& record, std::uint32_t name) {
    const auto type = types.try_emplace({record.dtype, {record.shape.begin(), record.shape.end()}},
                                        static_cast<std::uint32_t>(types.size()));
    ExportRow row{.step = record.step,
                  .seq = record.seq,
                  .ns_since_epoch = record.ns_since_epoch,
                  .call = record.call,
                  .attempt = record.attempt,
                  .name = name,
                  .type = type.first->second};
    if (const auto& stats = record.stats) {
      row.counts = {stats->count, stats->nan, stats->posinf, stats->neginf, stats->zero};
      row.measures = {stats->min, stats->max,   stats->absmax(), stats->mean,
                      stats->std, stats->rms(), stats->l2()};
    } else if (record.value && record.layout == detail::Layout::dense) {
      const auto loaded = record.load();
      if (loaded && loaded->bytes.size() <= row.scalar.size()) {
        std::ranges::copy(loaded->bytes, row.scalar.begin());
        row.scalar_size = static_cast<std::uint32_t>(loaded->bytes.size());
        row.lossy = loaded->lossy ? 1 : 0;
      }
    }
    rows.push_back(row);
  }
};

/// The rows of `names`, which all match `pattern`, by name, step and age, and the pairs of dtype
/// and shape that they refer to. None if there are more than `most`.
nb::object export_rows(const Reader& reader, const nb::str& pattern,
                       const std::vector<nb::str>& names, const Query& query, std::size_t most) {
  const std::string pattern_text = from_python(pattern);
  std::vector<std::string> texts(names.size());
  std::ranges::transform(names, texts.begin(), &from_python);
  std::unordered_map<std::string_view, std::uint32_t> places;
  for (std::uint32_t place = 0; place < texts.size(); ++place) places[texts[place]] = place;

  struct TooMany : std::exception {};
  ExportRows found;
  try {
    const nb::gil_scoped_release released;
    found.rows.reserve(most);
    detail::scan(reader, pattern_text, query, [&](const detail::ScannedRecord& record) {
      const auto place = places.find(record.name);
      if (place == places.end()) return;
      if (found.rows.size() == most) throw TooMany();
      found.add(record, place->second);
    });
    std::ranges::sort(found.rows, {}, [](const ExportRow& row) {
      return std::tuple(row.name, row.step, row.attempt, row.seq);
    });
  } catch (const TooMany&) {
    return nb::none();
  }

  nb::dict types;
  for (const auto& [type, number] : found.types) {
    types[nb::int_(number)] =
        nb::make_tuple(to_python(to_string(type.first)), nb::tuple(nb::cast(type.second)));
  }
  return nb::make_tuple(nb::bytes(found.rows.data(), found.rows.size() * sizeof(ExportRow)), types);
}

using StoredStats = std::tuple<std::uint64_t, std::uint64_t, std::uint64_t, std::uint64_t,
                               std::uint64_t, double, double, double, double>;

/// As Reader::stats merges a step's calls.
nb::dict merge_stored_stats(const std::vector<StoredStats>& calls) {
  const auto as_stats = [](const auto&... fields) { return Stats{fields...}; };
  Stats total = std::apply(as_stats, calls.at(0));
  for (std::size_t i = 1; i < calls.size(); ++i) total.merge(std::apply(as_stats, calls[i]));
  return to_python(total);
}

}  // namespace

void bind_export(nb::module_& module) {
  module.def("export_rows", &export_rows);
  module.def("merge_stats", &merge_stored_stats);
}

}  // namespace tensortap::bindings
