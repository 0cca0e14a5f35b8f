#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "tensortap/reader.h"

// The extension hands Python plain dicts, whose keys are the fields of the classes in
// tensortap._reading. Those classes are Python's own, so they pickle, compare and type-check.
namespace tensortap::bindings {

/// Bytes that are not UTF-8 pass both ways as surrogates, as in file names.
nanobind::str to_python(std::string_view text);
std::string from_python(const nanobind::str& text);
std::vector<std::string> from_python_list(const std::vector<nanobind::str>& texts);

nanobind::tuple to_tuple(std::span<const std::int64_t> numbers);

/// A flat NumPy array over `elements`, which `owner` keeps alive.
template <typename T>
nanobind::object shared_array(std::span<T> elements, std::shared_ptr<void> owner) {
  using Owner = std::shared_ptr<void>;
  static T nothing{};  // an empty array needs an address too
  auto held = std::make_unique<Owner>(std::move(owner));
  const nanobind::capsule capsule(held.get(),
                                  [](void* p) noexcept { delete static_cast<Owner*>(p); });
  std::ignore = held.release();
  return nanobind::ndarray<nanobind::numpy, T>(elements.empty() ? &nothing : elements.data(),
                                               {elements.size()}, capsule)
      .cast();
}

template <typename T>
nanobind::object to_array(std::vector<T> elements) {
  const auto owner = std::make_shared<std::vector<T>>(std::move(elements));
  return shared_array(std::span(*owner), owner);
}

nanobind::dict to_python(const Stats& stats);
nanobind::dict to_python(const Histogram& histogram);
nanobind::dict to_python(const SummaryArray& summary);
nanobind::dict to_python(const Fingerprint& fingerprint);
nanobind::dict to_python(const Status& status);
nanobind::dict to_python(const Gap& gap);
nanobind::dict to_python(const Trigger& trigger);
/// The arrays take over the memory: nothing is copied.
nanobind::dict to_python(Record record);
nanobind::tuple to_python(Curve curve);

template <typename T>
nanobind::list to_python_list(std::vector<T>&& values) {
  nanobind::list list;
  for (T& value : values) list.append(to_python(std::move(value)));
  return list;
}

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
void bind_table(nanobind::module_& module);
void bind_import(nanobind::module_& module);
void bind_export(nanobind::module_& module);

}  // namespace tensortap::bindings
