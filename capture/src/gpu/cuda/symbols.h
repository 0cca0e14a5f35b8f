#pragma once

#include <dlfcn.h>

namespace tensortap::detail::gpu {

/// Looks up functions in a library that was opened at run time, or could not be.
struct Symbols {
  void* library = nullptr;
  bool complete = true;

  template <typename Function>
  void operator()(Function*& function, const char* name) noexcept {
    function = library != nullptr ? reinterpret_cast<Function*>(::dlsym(library, name)) : nullptr;
    complete = complete && function != nullptr;
  }
};

}  // namespace tensortap::detail::gpu
