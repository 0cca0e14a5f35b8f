#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "conversions.h"
#include "tensortap/core/tensor_role.h"
#include "tensortap/diagnose.h"
#include "tensortap/diff.h"
#include "tensortap/sdk/survey.h"

namespace nb = nanobind;

namespace tensortap::bindings {
namespace {

std::vector<std::string> texts_of(const nb::list& list) {
  std::vector<std::string> texts;
  for (const nb::handle item : list) texts.push_back(from_python(nb::str(item)));
  return texts;
}

/// Each error's fields, as NumPy arrays. `name`, `mode` and `compared` are codes.
nb::dict error_columns(const std::vector<Comparison::TensorError>& errors) {
  using Row = Comparison::TensorError;
  nb::dict columns;
  const auto add = [&]<typename T>(const char* name, T /*type*/, auto member) {
    std::vector<T> column;
    column.reserve(errors.size());
    for (const Row& row : errors) column.push_back(static_cast<T>(row.*member));
    columns[name] = to_array(std::move(column));
  };
  add("name", std::int32_t(), &Row::name);
  add("mode", std::int32_t(), &Row::mode);
  add("step", std::int64_t(), &Row::step);
  add("call", std::uint32_t(), &Row::call);
  add("rank", std::int32_t(), &Row::rank);
  add("relative", double(), &Row::relative);
  add("cosine", double(), &Row::cosine);
  add("max_abs", double(), &Row::max_abs);
  add("estimated", std::uint8_t(), &Row::estimated);
  add("compared", std::uint8_t(), &Row::compared);
  return columns;
}

nb::tuple compare_runs(const Reader& a, const Reader& b, double rtol, double atol,
                       const nb::list& patterns, const nb::list& exclude, const nb::dict& rename,
                       bool by_order, const Query& query) {
  DiffOptions options{rtol, atol, texts_of(patterns), texts_of(exclude), query};
  if (by_order) options.match = DiffOptions::Match::order;
  for (const auto [pattern, replacement] : rename) {
    options.rename.emplace_back(from_python(nb::str(pattern)), from_python(nb::str(replacement)));
  }
  Comparison found = without_gil([&] { return diff(a, b, options); });
  const nb::str text = to_python(found.text());
  const nb::str json = to_python(found.json());
  return nb::make_tuple(text, json, to_python_list(std::move(found.names)),
                        to_python_list(std::move(found.modes)), error_columns(found.errors));
}

/// Which of the curves that everybody looks at first a name is, if any.
const char* headline_role(const nb::str& text) {
  using namespace detail;
  const std::string name = from_python(text);
  if (has_word(name, "loss") && is_loss(name, {}) && is_training_loss(name, "train")) return "loss";
  const Family family = role_of(name).family;
  if (family == Family::learning_rate) return "learning_rate";
  const bool of_gradients = has_word(name, "grad") || has_word(name, "gradient") ||
                            has_word(name, "gnorm") || name == "norm/__all__";
  return family == Family::grad_norm && of_gradients ? "grad_norm" : "";
}

}  // namespace

void bind_analyses(nb::module_& module) {
  module.def(
      "diagnose",
      [](const Reader& run, const Query& query, std::optional<std::int64_t> step) {
        const Diagnosis found = without_gil([&] { return diagnose(run, query, step); });
        return nb::make_tuple(to_python(found.text()), to_python(found.json()));
      },
      nb::arg(), nb::arg(), nb::arg().none());
  module.def("describe_replica_mismatch", [](const Reader& run) {
    return to_python(without_gil([&] { return detail::describe_replica_mismatch(run); }));
  });
  module.def("diff", compare_runs);
  module.def("headline_role", headline_role);
}

}  // namespace tensortap::bindings
