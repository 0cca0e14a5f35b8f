# Libraries with the names of NVIDIA's, in a folder of their own: see stand_in.h.
add_library(cuda_stand_in SHARED driver.cpp exchange.cpp)
target_include_directories(cuda_stand_in
  PRIVATE "${PROJECT_SOURCE_DIR}/capture/src" "${PROJECT_SOURCE_DIR}/core/include")
target_include_directories(cuda_stand_in
  SYSTEM PRIVATE "${PROJECT_SOURCE_DIR}/python/bindings/third_party")
target_compile_features(cuda_stand_in PRIVATE cxx_std_20)
target_compile_options(cuda_stand_in PRIVATE -O1)
set_target_properties(cuda_stand_in PROPERTIES OUTPUT_NAME cuda SOVERSION 1)

add_library(nvrtc_stand_in SHARED nvrtc.cpp)
set_target_properties(nvrtc_stand_in PROPERTIES OUTPUT_NAME nvrtc SOVERSION 0)
set_target_properties(cuda_stand_in nvrtc_stand_in
  PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/stand_in")
