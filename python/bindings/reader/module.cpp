#include <nanobind/nanobind.h>

#include "conversions.h"
#include "errors.h"

// NOLINTNEXTLINE(performance-unnecessary-value-param): nanobind's macro declares the parameter
NB_MODULE(_reader_ext, module) {
  namespace bindings = tensortap::bindings;
  // A daemon thread may still hold a Reader when the interpreter exits.
  nanobind::set_leak_warnings(false);
  bindings::translate_errors();
  bindings::bind_reader(module);
}
