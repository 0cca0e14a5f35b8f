#include "tensortap/sdk/overview.h"

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "conversions.h"
#include "tensortap/core/tensor_role.h"
#include "tensortap/rundir/run_folder.h"

namespace nb = nanobind;

namespace tensortap::bindings {
namespace {

/// Python views them as an array, and the dashboard sends them as they are.
template <typename T>
nb::bytes to_bytes(const std::vector<T>& elements) {
  return nb::bytes(elements.data(), elements.size() * sizeof(T));
}

nb::dict overview_of(const detail::Overviewer& overviewer, const nb::str& pattern,
                     const nb::str& stat, const Query& query, std::size_t buckets,
                     std::size_t lines) {
  const std::string pattern_text = from_python(pattern);
  const std::string stat_text = from_python(stat);
  const detail::Overview overview = without_gil(
      [&] { return overviewer.overview(pattern_text, stat_text, query, buckets, lines); });
  nb::list names;
  for (const std::string& name : overview.names) names.append(to_python(name));
  nb::dict fields;
  fields["mode"] = to_python(overview.mode);
  fields["names"] = names;
  fields["name_count"] = overview.name_count;
  fields["names_per_line"] = overview.names_per_line;
  fields["width"] = overview.width;
  fields["steps"] = to_bytes(overview.steps);
  fields["low"] = to_bytes(overview.low);
  fields["high"] = to_bytes(overview.high);
  fields["marks"] = to_bytes(overview.marks);
  fields["faults"] = overview.faults;
  return fields;
}

nb::list listings_of(const detail::Overviewer& overviewer, const Query& query) {
  nb::list listings;
  for (const detail::Listing& one : without_gil([&] { return overviewer.listings(query); })) {
    listings.append(nb::make_tuple(to_python(one.name), to_python(one.mode), one.stats, one.numbers,
                                   one.histograms, one.tensors, one.first_step, one.last_step,
                                   one.summaries));
  }
  return listings;
}

nb::tuple outline_of(const Reader& reader, const nb::str& name,
                     const std::vector<std::string>& stats, const Query& query,
                     std::size_t buckets) {
  const std::string text = from_python(name);
  detail::Outline outline =
      without_gil([&] { return detail::outline(reader, text, stats, query, buckets); });
  nb::list curves;
  for (Curve& curve : outline.curves) curves.append(to_python(std::move(curve)));
  return nb::make_tuple(curves, outline.marked_steps, outline.marks, to_python(outline.problem));
}

}  // namespace

void bind_overview(nb::module_& module) {
  nb::class_<detail::Overviewer>(module, "Overviewer")
      .def(nb::init<const Reader&>())
      .def("overview", &overview_of)
      .def("listings", &listings_of);
  module.def("outline", &outline_of);
  module.def("is_logged", [](const nb::str& name) {
    return detail::is_logged(detail::role_of(from_python(name)).family);
  });
  module.def("holds_run", [](const nb::bytes& path) {
    return detail::holds_run(std::string(path.c_str(), path.size()));
  });
}

}  // namespace tensortap::bindings
