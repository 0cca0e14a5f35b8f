#include <nanobind/nanobind.h>

#include "conversions.h"
#include "tensortap/core/reducer.h"

namespace nb = nanobind;

namespace tensortap::bindings {
namespace {

/// An export names its columns before it has read a record.
nb::dict reducer_statistics() {
  nb::dict by_kind;
  for (const detail::Reducer* reducer : detail::reducers()) {
    if (!is_summary(reducer->kind)) continue;
    nb::list names;
    for (const detail::Statistic& each : reducer->statistics) names.append(to_python(each.name));
    by_kind[to_python(reducer->name)] = names;
  }
  return by_kind;
}

}  // namespace

void bind_export(nb::module_& module) { module.def("reducer_statistics", &reducer_statistics); }

}  // namespace tensortap::bindings
