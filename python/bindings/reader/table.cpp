#include "tensortap/sdk/table.h"

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <cstddef>
#include <optional>
#include <utility>
#include <vector>

#include "conversions.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace tensortap::bindings {
namespace {

nb::object record_table(const Reader& reader, const nb::str& pattern,
                        const std::optional<std::vector<nb::str>>& names,
                        const std::vector<nb::str>& stats, const Query& query, std::size_t most,
                        bool skips_damage) {
  const detail::TableRequest request{from_python(pattern),
                                     names ? std::optional(from_python_list(*names)) : std::nullopt,
                                     from_python_list(stats), most, skips_damage};
  auto table = without_gil([&] { return detail::read_table(reader, request, query); });
  if (!table) return nb::none();
  nb::list types;
  for (const auto& [dtype, shape, attributes] : table->types) {
    types.append(
        nb::make_tuple(to_python(to_string(dtype)), to_tuple(shape), to_python(attributes)));
  }
  nb::dict columns;
  for (std::size_t i = 0; i < stats.size(); ++i) {
    columns[stats[i]] = to_array(std::move(table->stats[i]));
  }
  nb::dict fields;
  fields["names"] = to_python_list(std::move(table->names));
  fields["modes"] = to_python_list(std::move(table->modes));
  fields["types"] = types;
  fields["damage"] = to_python_list(std::move(table->damage));
  fields["name"] = to_array(std::move(table->name));
  fields["mode"] = to_array(std::move(table->mode));
  fields["type"] = to_array(std::move(table->type));
  fields["kind"] = to_array(std::move(table->kind));
  fields["rank"] = to_array(std::move(table->rank));
  fields["attempt"] = to_array(std::move(table->attempt));
  fields["step"] = to_array(std::move(table->step));
  fields["call"] = to_array(std::move(table->call));
  fields["seq"] = to_array(std::move(table->seq));
  fields["ns_since_epoch"] = to_array(std::move(table->ns_since_epoch));
  fields["lossy"] = to_array(std::move(table->lossy)).attr("view")("bool");
  fields["is_number"] = to_array(std::move(table->is_number)).attr("view")("bool");
  fields["value"] = to_array(std::move(table->value));
  fields["stats"] = columns;
  return fields;
}

}  // namespace

void bind_table(nb::module_& module) {
  module.def("record_table", &record_table, "reader"_a, "pattern"_a, "names"_a.none(), "stats"_a,
             "query"_a, "most"_a, "skips_damage"_a);
}

}  // namespace tensortap::bindings
