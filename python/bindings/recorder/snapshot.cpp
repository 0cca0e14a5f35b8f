#include <nanobind/nanobind.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "bindings.h"

namespace tensortap::bindings {
namespace {

namespace nb = nanobind;

/// Tells whether some dicts still hold the same objects, cheaply enough to ask at every step.
class Snapshot {
 public:
  void add(const nb::dict& dict, bool with_values) {
    Entry entry{.dict = dict, .with_values = with_values, .members = {}};
    for (const auto [key, value] : dict) {
      entry.members.push_back(nb::borrow(with_values ? value : key));
    }
    entries_.push_back(std::move(entry));
  }

  [[nodiscard]] bool changed() const { return !std::ranges::all_of(entries_, &Entry::holds); }

 private:
  struct Entry {
    nb::dict dict;
    bool with_values;
    std::vector<nb::object> members;

    [[nodiscard]] bool holds() const {
      if (dict.size() != members.size()) return false;
      Py_ssize_t position = 0;
      PyObject* key = nullptr;
      PyObject* value = nullptr;
      return std::ranges::all_of(members, [&](const nb::object& member) {
        PyDict_Next(dict.ptr(), &position, &key, &value);
        return member.is(with_values ? value : key);
      });
    }
  };
  std::vector<Entry> entries_;
};

}  // namespace

void bind_snapshot(nb::module_& module) {
  nb::class_<Snapshot>(module, "Snapshot")
      .def(nb::init<>())
      .def("add", &Snapshot::add, nb::arg("entries"), nb::arg("with_values"))
      .def("changed", &Snapshot::changed);
}

}  // namespace tensortap::bindings
