file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
add_executable(tensortap_cli ${sources})
set_target_properties(tensortap_cli PROPERTIES OUTPUT_NAME tensortap)
set_source_files_properties(src/arguments.cpp PROPERTIES
  COMPILE_DEFINITIONS TENSORTAP_VERSION="${PROJECT_VERSION}"
  COMPILE_OPTIONS -O0)  # CLI11 runs once, and takes several times longer to compile optimised
target_link_libraries(tensortap_cli PRIVATE tensortap::sdk tensortap::writer CLI11::CLI11 fmt::fmt)
