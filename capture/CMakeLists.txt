tensortap_library(capture)
target_link_libraries(tensortap_capture
  PUBLIC tensortap::core tensortap::settings
  PRIVATE tensortap::protocol tensortap::rundir fmt::fmt)
# Tells whoever links the library where the writer is, in the build tree and once installed.
target_compile_definitions(tensortap_capture INTERFACE
  "$<BUILD_INTERFACE:TENSORTAP_WRITER_PATH=\"${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/tensortap-writer\">"
  "$<INSTALL_INTERFACE:TENSORTAP_WRITER_PATH=\"$<INSTALL_PREFIX>/${CMAKE_INSTALL_BINDIR}/tensortap-writer\">")

if(TENSORTAP_TORCH)
  add_subdirectory(torch)
endif()
