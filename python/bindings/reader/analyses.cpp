#include <nanobind/nanobind.h>

#include <string>
#include <vector>

#include "conversions.h"
#include "tensortap/diagnose.h"
#include "tensortap/diff.h"
#include "tensortap/sdk/survey.h"

namespace nb = nanobind;

namespace tensortap::bindings {
namespace {

/// What the command prints, without and with --json.
template <typename Analyse>
nb::tuple report_of(const Analyse& analyse) {
  const auto report = without_gil(analyse);
  return nb::make_tuple(to_python(report.text()), to_python(report.json()));
}

std::vector<std::string> texts_of(const nb::list& list) {
  std::vector<std::string> texts;
  for (const nb::handle item : list) texts.push_back(from_python(nb::str(item)));
  return texts;
}

}  // namespace

void bind_analyses(nb::module_& module) {
  module.def("diagnose", [](const Reader& run, const Query& query) {
    return report_of([&] { return diagnose(run, query); });
  });
  module.def("describe_replica_mismatch", [](const Reader& run) {
    return to_python(without_gil([&] { return detail::describe_replica_mismatch(run); }));
  });
  module.def("diff", [](const Reader& a, const Reader& b, double rtol, double atol,
                        const nb::list& patterns, const nb::list& exclude, const Query& query) {
    const DiffOptions options{rtol, atol, texts_of(patterns), texts_of(exclude), query};
    return report_of([&] { return diff(a, b, options); });
  });
}

}  // namespace tensortap::bindings
