#include "tensortap/reader.h"

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "conversions.h"
#include "tensortap/core/reducer.h"
#include "tensortap/sdk/curves.h"
#include "tensortap/sdk/rows.h"
#include "tensortap/settings/quantity.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace tensortap::bindings {
namespace {

template <typename T>
nb::object to_python_or_none(std::optional<T> value) {
  return value ? nb::object(to_python(std::move(*value))) : nb::none();
}

/// Calls a member whose first argument is a name or a pattern, without the GIL.
template <typename Member, typename... Arguments>
auto ask(Member member, const Reader& reader, const nb::str& name, const Arguments&... arguments) {
  const std::string text = from_python(name);
  return without_gil([&] { return std::invoke(member, reader, text, arguments...); });
}

void construct_query(Query* query, const std::optional<nb::str>& mode, std::optional<int> rank,
                     std::optional<std::uint32_t> call, std::optional<int> attempt,
                     const std::optional<nb::str>& kind, std::optional<std::int64_t> start,
                     std::optional<std::int64_t> stop, const nb::str& index) {
  new (query) Query{.mode = mode ? std::optional(from_python(*mode)) : std::nullopt,
                    .rank = rank,
                    .call = call,
                    .attempt = attempt,
                    .kind = kind ? detail::parse_kind(from_python(*kind)) : std::nullopt,
                    .start = start,
                    .stop = stop,
                    .index = from_python(index)};
}

nb::list read_curves(const Reader& reader, const nb::str& pattern,
                     const std::vector<nb::str>& stats, const Query& query) {
  nb::list found;
  for (auto& [name, curves] :
       ask(&detail::read_curves, reader, pattern, from_python_list(stats), query)) {
    found.append(nb::make_tuple(to_python(name), to_python_list(std::move(curves))));
  }
  return found;
}

nb::list curve_names(const Reader& reader, const nb::str& pattern,
                     const std::vector<nb::str>& stats, const Query& query) {
  nb::list found;
  for (const auto& each :
       ask(&detail::curve_names, reader, pattern, from_python_list(stats), query)) {
    found.append(nb::make_tuple(to_python(each.name), each.may_be_vector, each.first_step));
  }
  return found;
}

void bind_follower(nb::module_& module) {
  nb::class_<Follower>(module, "Follower")
      .def("next",
           [](Follower& follower, double seconds) {
             const auto timeout = std::chrono::duration_cast<std::chrono::nanoseconds>(
                 std::chrono::duration<double>(seconds));
             return to_python_or_none(without_gil([&] { return follower.next(timeout); }));
           })
      .def("ended", &Follower::ended);
}

}  // namespace

void bind_reader(nb::module_& module) {
  using Released = nb::call_guard<nb::gil_scoped_release>;
  using Step = std::int64_t;
  using Name = const nb::str&;

  module.attr("ALL_RANKS") = all_ranks;
  nb::dict kinds;
  kinds[nb::int_(0)] = to_python(to_string(Kind::tensor));
  for (const detail::Reducer* reducer : detail::reducers()) {
    kinds[nb::int_(static_cast<int>(reducer->kind))] = to_python(reducer->name);
  }
  module.attr("KINDS") = kinds;
  module.def("parse_bytes", [](Name text) { return detail::parse_bytes(from_python(text)); });
  module.def("read_bytes", [](const Reader& reader, Name name, Step step, const Query& query,
                              std::uint64_t offset,
                              const nb::ndarray<std::uint8_t, nb::c_contig, nb::device::cpu>& out) {
    return ask(&detail::read_bytes, reader, name, step, query, offset,
               std::as_writable_bytes(std::span(out.data(), out.size())));
  });
  module.def("default_place", [](const Reader& reader, Name name, const Query& query) {
    const auto [mode, rank] = ask(&detail::default_place, reader, name, query);
    return nb::make_tuple(to_python(mode), rank);
  });
  module.def("read_curves", &read_curves);
  module.def("curve_names", &curve_names);
  module.def("out_of_range", [](std::vector<double> edges, std::vector<std::uint64_t> counts,
                                std::uint64_t nan, std::uint64_t infinite, const nb::str& dtype,
                                double scale) {
    const std::optional<DType> type = detail::parse_dtype(dtype.c_str());
    if (!type)
      throw BadValueError(std::string("there is no dtype ") + dtype.c_str() +
                          ". Give one such as float16.");
    const Histogram histogram{std::move(edges), std::move(counts), nan, infinite};
    return nb::make_tuple(histogram.underflow(*type, scale), histogram.overflow(*type, scale));
  });
  module.def("quantile",
             [](std::vector<double> edges, std::vector<std::uint64_t> counts, double q) {
               return Histogram{.edges = std::move(edges), .counts = std::move(counts)}.quantile(q);
             });

  nb::class_<Query>(module, "Query")
      .def("__init__", &construct_query, "mode"_a.none(), "rank"_a.none(), "call"_a.none(),
           "attempt"_a.none(), "kind"_a.none(), "start"_a.none(), "stop"_a.none(), "index"_a);
  bind_follower(module);

  nb::class_<Reader>(module, "Reader")
      .def(nb::init<const std::filesystem::path&>(), Released())
      .def("path", &Reader::path)
      .def("names",
           [](const Reader& reader, Name pattern, const Query& query) {
             return to_python_list(ask(&Reader::names, reader, pattern, query));
           })
      .def("steps", [](const Reader& reader, Name name,
                       const Query& query) { return ask(&Reader::steps, reader, name, query); })
      .def("history_steps",
           [](const Reader& reader, Name name, const Query& query) {
             return ask(&detail::history_steps, reader, name, query);
           })
      .def("modes",
           [](const Reader& reader) {
             return to_python_list(without_gil([&] { return reader.modes(); }));
           })
      .def("ranks", &Reader::ranks, Released())
      .def("load",
           [](const Reader& reader, Name name, Step step, const Query& query) {
             return to_python_or_none(ask(&Reader::load, reader, name, step, query));
           })
      .def("load_all",
           [](const Reader& reader, Name name, Step step, const Query& query) {
             return to_python_list(ask(&Reader::load_all, reader, name, step, query));
           })
      .def("stats",
           [](const Reader& reader, Name name, Step step, const Query& query) {
             detail::StepStatistics found =
                 ask(&detail::step_statistics, reader, name, step, query);
             return nb::make_tuple(to_python(found.mode), to_python_or_none(found.stats),
                                   to_python_list(std::move(found.summaries)));
           })
      .def("summary",
           [](const Reader& reader, Name name, Step step, Name reducer, const Query& query) {
             return to_python_or_none(
                 ask(&Reader::summary, reader, name, step, from_python(reducer), query));
           })
      .def("fingerprint",
           [](const Reader& reader, Name name, Step step, const Query& query) {
             return to_python_or_none(ask(&Reader::fingerprint, reader, name, step, query));
           })
      .def("histogram",
           [](const Reader& reader, Name name, Step step, const Query& query) {
             return to_python_or_none(ask(&Reader::histogram, reader, name, step, query));
           })
      .def("series",
           [](const Reader& reader, Name name, Name stat, const Query& query) {
             return to_python(ask(&Reader::series, reader, name, from_python(stat), query));
           })
      .def("follow",
           [](const Reader& reader, Name pattern, const Query& query, bool from_start) {
             return ask(&Reader::follow, reader, pattern, query, from_start);
           })
      .def("meta",
           [](const Reader& reader) {
             return to_python(without_gil([&] { return reader.meta(); }));
           })
      .def("status",
           [](const Reader& reader) {
             return to_python(without_gil([&] { return reader.status(); }));
           })
      .def("triggers",
           [](const Reader& reader, const Query& query) {
             return to_python_list(without_gil([&] { return reader.triggers(query); }));
           })
      .def("gaps", [](const Reader& reader, Name name, const Query& query) {
        return to_python_list(ask(&Reader::gaps, reader, name, query));
      });
}

}  // namespace tensortap::bindings
