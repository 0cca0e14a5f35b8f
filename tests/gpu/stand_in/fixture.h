#pragma once

#include <cstdlib>

#include "gpu/stand_in/stand_in.h"
#include "support/temp_folder.h"

extern "C" int stand_in_compilations();

namespace tensortap::testing {

/// The stand-in as new, with a cache of kernels that is not the user's.
struct StandInGpu {
  // NOLINTBEGIN(concurrency-mt-unsafe)
  StandInGpu() {
    ::setenv("XDG_CACHE_HOME", (cache / "").c_str(), 1);
    stand_in_reset();
  }
  ~StandInGpu() { ::unsetenv("XDG_CACHE_HOME"); }
  // NOLINTEND(concurrency-mt-unsafe)
  StandInGpu(const StandInGpu&) = delete;
  StandInGpu& operator=(const StandInGpu&) = delete;

  StandIn* operator->() const { return stand_in(); }
  [[nodiscard]] int compilations() const { return stand_in_compilations() - earlier_compilations; }

  TempFolder cache;
  int earlier_compilations = stand_in_compilations();
};

inline void* stream_number(std::uintptr_t number) {
  return reinterpret_cast<void*>(number);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace tensortap::testing
