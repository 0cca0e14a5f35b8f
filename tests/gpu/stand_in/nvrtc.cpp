// Spares the C++ tests the real NVRTC, which the Python tests use. Its image is a few bytes.

#include <cstring>
#include <string_view>

namespace {
constexpr std::string_view image = "\177ELF";
int compilations = 0;
}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
#pragma GCC visibility push(default)
extern "C" {

int stand_in_compilations() { return compilations; }

int nvrtcVersion(int* major, int* minor) { return *major = *minor = 0; }
int nvrtcCreateProgram(void** /*program*/, const char* /*source*/, const char* /*name*/,
                       int /*headers*/, const char* const* /*sources*/,
                       const char* const* /*names*/) {
  return 0;
}
int nvrtcDestroyProgram(void** /*program*/) { return 0; }
int nvrtcCompileProgram(void* /*program*/, int /*count*/, const char* const* /*options*/) {
  ++compilations;
  return 0;
}
int nvrtcGetProgramLogSize(void* /*program*/, std::size_t* /*size*/) { return 1; }
int nvrtcGetProgramLog(void* /*program*/, char* /*log*/) { return 1; }
int nvrtcGetCUBINSize(void* /*program*/, std::size_t* size) {
  *size = image.size();
  return 0;
}
int nvrtcGetCUBIN(void* /*program*/, char* cubin) {
  std::memcpy(cubin, image.data(), image.size());
  return 0;
}
}
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming)
