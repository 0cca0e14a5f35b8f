tensortap_library(capture)
target_link_libraries(tensortap_capture
  PUBLIC tensortap::core tensortap::settings
  PRIVATE tensortap::protocol tensortap::rundir fmt::fmt ${CMAKE_DL_LIBS})
tensortap_precompile_headers(tensortap_capture)

# The GPU's kernels are compiled at run time, so the library holds their text.
file(GLOB kernel_paths CONFIGURE_DEPENDS src/gpu/kernels/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${kernel_paths})
foreach(path IN LISTS kernel_paths)
  get_filename_component(name "${path}" NAME)
  file(READ "${path}" text)
  string(APPEND kernel_file_names "\"${name}\", ")
  string(APPEND kernel_files "R\"kernel(${text})kernel\",\n")
endforeach()
configure_file(src/gpu/cuda/kernel_source.h.in generated/gpu/kernel_source.h @ONLY)
target_include_directories(tensortap_capture PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/generated")

# Tells whoever links the library where the writer is, in the build tree and once installed.
target_compile_definitions(tensortap_capture INTERFACE
  "$<BUILD_INTERFACE:TENSORTAP_WRITER_PATH=\"${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/tensortap-writer\">"
  "$<INSTALL_INTERFACE:TENSORTAP_WRITER_PATH=\"$<INSTALL_PREFIX>/${CMAKE_INSTALL_BINDIR}/tensortap-writer\">")

if(TENSORTAP_TORCH)
  add_subdirectory(torch)
endif()
