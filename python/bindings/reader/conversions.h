#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <string_view>
#include <utility>

#include "tensortap/reader.h"

// The extension hands Python plain dicts, whose keys are the fields of the classes in
// tensortap._reading. Those classes are Python's own, so they pickle, compare and type-check.
namespace tensortap::bindings {

/// Bytes that are not UTF-8 pass both ways as surrogates, as in file names.
nanobind::str to_python(std::string_view text);
std::string from_python(const nanobind::str& text);

nanobind::dict to_python(const Stats& stats);
nanobind::dict to_python(const Histogram& histogram);
nanobind::dict to_python(const Status& status);
nanobind::dict to_python(const Gap& gap);
nanobind::dict to_python(const Trigger& trigger);
/// The arrays take over the memory: nothing is copied.
nanobind::dict to_python(Record record);
nanobind::tuple to_python(Curve curve);

/// What `work` returns, with other Python threads running meanwhile.
template <typename Work>
auto without_gil(const Work& work) {
  const nanobind::gil_scoped_release released;
  return work();
}

void bind_reader(nanobind::module_& module);
void bind_alerts(nanobind::module_& module);
void bind_analyses(nanobind::module_& module);
void bind_overview(nanobind::module_& module);
void bind_import(nanobind::module_& module);
void bind_export(nanobind::module_& module);

}  // namespace tensortap::bindings
