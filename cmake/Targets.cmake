# What all of the project's targets have in common.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
add_compile_options(-Wall -Wextra)
if(NOT CMAKE_UNITY_BUILD)
  add_compile_options(-Wshadow)
elseif(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # Each source sees the private names of those before it, and GCC takes them all for headers.
  add_compile_options(-Wshadow=local -Wno-subobject-linkage)
endif()

# The static library tensortap::<name>, from the calling folder's src/ and include/.
function(tensortap_library name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
  add_library(tensortap_${name} STATIC ${sources})
  # A Highway kernel includes itself once for each instruction set, so it is compiled alone.
  foreach(source IN LISTS sources)
    file(STRINGS "${source}" is_kernel REGEX "hwy/foreach_target.h" LIMIT_COUNT 1)
    if(is_kernel)
      set_source_files_properties("${source}" PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
    endif()
  endforeach()
  add_library(tensortap::${name} ALIAS tensortap_${name})
  set_target_properties(tensortap_${name} PROPERTIES EXPORT_NAME ${name})
  target_compile_features(tensortap_${name} PUBLIC cxx_std_20)
  target_include_directories(tensortap_${name}
    PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
           $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
    PRIVATE src)
endfunction()

# For a target most of whose files include these two, which take longer to parse than they do.
function(tensortap_precompile_headers target)
  if(NOT CMAKE_UNITY_BUILD)
    target_precompile_headers(${target} PRIVATE <chrono> <nlohmann/json.hpp>)
  endif()
endfunction()
