#include <nanobind/nanobind.h>

#include "conversions.h"
#include "errors.h"

NB_MODULE(_reader_ext, module) {
  namespace bindings = tensortap::bindings;
  // A daemon thread may still hold a Reader when the interpreter exits.
  nanobind::set_leak_warnings(false);
  bindings::translate_errors();
  bindings::bind_reader(module);
  bindings::bind_alerts(module);
  bindings::bind_analyses(module);
  bindings::bind_overview(module);
  bindings::bind_table(module);
  bindings::bind_import(module);
  bindings::bind_export(module);
}
