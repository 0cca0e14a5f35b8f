// Takes the tensors of module calls without forward hooks, which put every call of a module on
// PyTorch's slow path and become part of its copies and pickles.
//
// Module.__call__ first asks the module for a compiled stand-in, and the class says None. The
// Interceptor is a descriptor in the place of that None. For a module that this step wants, it
// gives a native function that makes the ordinary call and takes its tensors. For any other, it
// gives what PyTorch would have found. Nothing is stored on the modules.

#include <nanobind/nanobind.h>

#include <algorithm>
#include <array>
#include <memory>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "bindings.h"
#include "module_sites.h"
#include "pytorch.h"

namespace tensortap::bindings {
namespace {

/// A module's sites, for each Recorder. Replaced whole, since a call may be under way.
struct Route {
  nb::object stand_in;  ///< keeps the module, and so its address, alive
  std::vector<nb::object> all_sites;
};

ModuleSites& sites_of(const nb::object& object) noexcept {
  return *nb::inst_ptr<ModuleSites>(object);
}

// Never destroyed, since it holds Python objects.
auto& routes() {
  static auto* const all = new std::unordered_map<PyObject*, std::shared_ptr<const Route>>();
  return *all;
}

// PyTorch reads the stand-in twice and calls what the second reading gives. Under a debugger other
// threads run in between, so a module that was promised one gets one, whatever has changed since.
thread_local const PyObject* promised_to = nullptr;
int threads_with_promises = 0;  // guarded by the GIL

void promise(const PyObject* module) noexcept {
  const PyObject* const earlier = std::exchange(promised_to, module);
  threads_with_promises += (module != nullptr ? 1 : 0) - (earlier != nullptr ? 1 : 0);
}

/// What Module.compile() has left on the module, or None. Null after an error.
PyObject* own_stand_in(PyObject* module) noexcept {
  const nb::object attributes = nb::steal(PyObject_GenericGetDict(module, nullptr));
  if (!attributes) return nullptr;
  PyObject* own = PyDict_GetItem(attributes.ptr(), pytorch()->names.compiled_call_impl.ptr());
  return Py_NewRef(own != nullptr ? own : Py_None);
}

PyObject* call_module(PyObject* module, PyObject* const* values, Py_ssize_t positional,
                      PyObject* keywords) noexcept {
  nb::object call = nb::steal(own_stand_in(module));
  if (call.is_none()) call = nb::steal(PyObject_GetAttr(module, pytorch()->names.call_impl.ptr()));
  if (!call) return nullptr;
  return PyObject_Vectorcall(call.ptr(), values, static_cast<std::size_t>(positional), keywords);
}

void take_inputs(const ModuleSites& sites, PyObject* const* values, Py_ssize_t positional,
                 PyObject* keywords) noexcept {
  const nb::object args = nb::steal(PyTuple_New(positional));
  const nb::object kwargs = nb::steal(PyDict_New());
  bool built = args && kwargs;
  for (Py_ssize_t i = 0; built && i < positional; ++i) {
    PyTuple_SetItem(args.ptr(), i, Py_NewRef(values[i]));
  }
  for (Py_ssize_t i = 0; built && keywords != nullptr && i < PyTuple_Size(keywords); ++i) {
    built = PyDict_SetItem(kwargs.ptr(), PyTuple_GetItem(keywords, i), values[positional + i]) == 0;
  }
  if (built) {
    sites.take_inputs(args, kwargs);
  } else {
    PyErr_Clear();
  }
}

/// Makes the call with the sites of each Recorder around it, the first outermost.
PyObject* call_within(std::span<const nb::object> all_sites, PyObject* module,
                      PyObject* const* values, Py_ssize_t positional, PyObject* keywords) noexcept {
  if (all_sites.empty()) return call_module(module, values, positional, keywords);
  ModuleSites& sites = sites_of(all_sites.front());
  const std::shared_ptr<OutermostCalls> entered = sites.is_entry() ? sites.watched : nullptr;
  if (entered) entered->begin(module);
  if (sites.active() && sites.wants_inputs()) take_inputs(sites, values, positional, keywords);
  ++sites.intercepted;
  PyObject* const output = call_within(all_sites.subspan(1), module, values, positional, keywords);
  --sites.intercepted;
  if (output != nullptr && sites.active()) sites.take_output(output);
  if (entered) {
    const nb::error_scope keeps_the_calls_exception;
    entered->end(module);
  }
  return output;
}

PyObject* call_and_take(PyObject* module, PyObject* const* values, Py_ssize_t positional,
                        PyObject* keywords) noexcept {
  promise(nullptr);
  const auto found = routes().find(module);
  if (found == routes().end()) return call_module(module, values, positional, keywords);
  const std::shared_ptr<const Route> route = found->second;
  return call_within(route->all_sites, module, values, positional, keywords);
}

PyObject* new_stand_in(PyObject* module) noexcept {
  static PyMethodDef method{
      "tensortap_module_call",
      reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call_and_take)),
      METH_FASTCALL | METH_KEYWORDS, nullptr};
  return PyCFunction_NewEx(&method, module, nullptr);
}

PyObject* get_stand_in(PyObject* /*self*/, PyObject* module, PyObject* /*type*/) noexcept {
  if (module == nullptr || module == Py_None) return Py_NewRef(Py_None);
  const bool promised = threads_with_promises != 0 && promised_to == module;
  const auto found = routes().find(module);
  if (found == routes().end()) return promised ? new_stand_in(module) : own_stand_in(module);
  const std::shared_ptr<const Route> route = found->second;
  if (!promised && std::ranges::none_of(route->all_sites, [](const nb::object& each) {
        return sites_of(each).is_entry() || sites_of(each).active();
      })) {
    return own_stand_in(module);
  }
  promise(module);
  return Py_NewRef(route->stand_in.ptr());
}

int set_stand_in(PyObject* /*self*/, PyObject* module, PyObject* value) noexcept {
  const nb::object attributes = nb::steal(PyObject_GenericGetDict(module, nullptr));
  if (!attributes) return -1;
  PyObject* const name = pytorch()->names.compiled_call_impl.ptr();
  return value != nullptr ? PyDict_SetItem(attributes.ptr(), name, value)
                          : PyDict_DelItem(attributes.ptr(), name);
}

void set_route(nb::handle module, std::vector<nb::object> all_sites) {
  // Python may run when a route is freed, so that happens after the map has changed.
  const auto replaced = routes().extract(module.ptr());
  if (all_sites.empty()) return;
  nb::object stand_in = nb::steal(new_stand_in(module.ptr()));
  if (!stand_in) throw nb::python_error();
  routes()[module.ptr()] =
      std::make_shared<Route>(Route{std::move(stand_in), std::move(all_sites)});
}

std::vector<nb::object> sites_on(nb::handle module) {
  const auto found = routes().find(module.ptr());
  return found != routes().end() ? found->second->all_sites : std::vector<nb::object>{};
}

}  // namespace

void bind_interceptor(nb::module_& module) {
  static std::array slots{PyType_Slot{Py_tp_descr_get, reinterpret_cast<void*>(get_stand_in)},
                          PyType_Slot{Py_tp_descr_set, reinterpret_cast<void*>(set_stand_in)},
                          PyType_Slot{0, nullptr}};
  static PyType_Spec spec{"tensortap._recorder_ext.Interceptor", sizeof(PyObject), 0,
                          Py_TPFLAGS_DEFAULT, slots.data()};
  const nb::object type = nb::steal(PyType_FromSpec(&spec));
  if (!type) throw nb::python_error();
  module.attr("Interceptor") = type;

  // It holds the GIL from the check to the change.
  module.def("remove_interceptor", [](nb::handle module_class) {
    promise(nullptr);
    if (threads_with_promises == 0) {
      nb::setattr(module_class, pytorch()->names.compiled_call_impl, nb::none());
    }
  });
  module.def("intercept", [](nb::handle target, nb::pointer_and_handle<ModuleSites> sites) {
    std::vector<nb::object> all_sites = sites_on(target);
    all_sites.push_back(nb::borrow(sites.h));
    set_route(target, std::move(all_sites));
  });
  module.def("stop_intercepting", [](nb::handle target, nb::handle sites) {
    std::vector<nb::object> all_sites = sites_on(target);
    std::erase_if(all_sites, [&](const nb::object& other) { return other.is(sites); });
    set_route(target, std::move(all_sites));
  });
}

}  // namespace tensortap::bindings
