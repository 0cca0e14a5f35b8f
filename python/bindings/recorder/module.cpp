#include <nanobind/nanobind.h>

#include "bindings.h"
#include "errors.h"

// NOLINTNEXTLINE(performance-unnecessary-value-param): nanobind's signature
NB_MODULE(_recorder_ext, module) {
  using namespace tensortap::bindings;
  // PyTorch's graphs and hooks can hold our objects beyond the interpreter's end.
  nanobind::set_leak_warnings(false);
  translate_errors();
  bind_pytorch(module);
  bind_site(module);
  bind_device_value(module);
  bind_session(module);
  bind_site_pair(module);
  bind_module_sites(module);
  bind_interceptor(module);
  bind_snapshot(module);
  bind_state_table(module);
}
