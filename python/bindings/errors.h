#pragma once

#include <nanobind/nanobind.h>

#include <exception>

#include "tensortap/core/text.h"
#include "tensortap/error.h"

namespace tensortap::bindings {

/// Makes the library's exceptions reach Python as the classes of the same names.
inline void translate_errors() {
  nanobind::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    const auto raise = [](const char* type, const Error& error) {
      const auto errors = nanobind::module_::import_("tensortap._errors");
      // A path in the message need not be UTF-8.
      const std::string message =
          detail::is_utf8(error.what()) ? error.what() : detail::printable(error.what());
      PyErr_SetString(errors.attr(type).ptr(), message.c_str());
    };
    try {
      std::rethrow_exception(thrown);
    } catch (const BadValueError& error) {
      raise("BadValueError", error);
    } catch (const NoRunError& error) {
      raise("NoRunError", error);
    } catch (const DamageError& error) {
      raise("DamageError", error);
    } catch (const Error& error) {
      raise("Error", error);
    }
  });
}

}  // namespace tensortap::bindings
