execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                OUTPUT_STRIP_TRAILING_WHITESPACE OUTPUT_VARIABLE nanobind_ROOT)
find_package(nanobind CONFIG REQUIRED)

# <build>/python is importable: links to the sources, beside the extensions and the programs.
set(package "${PROJECT_BINARY_DIR}/python/tensortap")
file(MAKE_DIRECTORY "${package}")
file(GLOB entries CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/tensortap" tensortap/*)
list(REMOVE_ITEM entries __pycache__)
foreach(entry IN LISTS entries)
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/tensortap/${entry}" "${package}/${entry}" SYMBOLIC)
endforeach()
file(CREATE_LINK "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}" "${package}/bin" SYMBOLIC)

# All that the package runs.
add_custom_target(tensortap_python DEPENDS ${tensortap_programs})
install(TARGETS ${tensortap_programs} DESTINATION tensortap/bin COMPONENT python EXCLUDE_FROM_ALL)

# The extension tensortap._<name>_ext, from the sources in bindings/<name>/.
function(tensortap_extension name)
  file(GLOB sources CONFIGURE_DEPENDS bindings/${name}/*.cpp)
  if(NOT sources)
    return()
  endif()
  nanobind_add_module(_${name}_ext STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS
                      NB_DOMAIN tensortap_${name} ${sources})
  set_target_properties(_${name}_ext PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${package}")
  get_target_property(runtime _${name}_ext LINK_LIBRARIES)
  list(FILTER runtime INCLUDE REGEX "^nanobind")
  target_compile_options(${runtime} PRIVATE -w)
  target_include_directories(_${name}_ext PRIVATE bindings)
  target_include_directories(_${name}_ext SYSTEM BEFORE PRIVATE bindings/third_party)
  target_link_libraries(_${name}_ext PRIVATE fmt::fmt ${ARGN})
  # Other extensions bring their own HDF5, fmt or C++ library, and must never be given ours.
  target_link_options(_${name}_ext PRIVATE LINKER:--exclude-libs,ALL)
  add_dependencies(tensortap_python _${name}_ext)
  install(TARGETS _${name}_ext DESTINATION tensortap COMPONENT python EXCLUDE_FROM_ALL)
endfunction()

tensortap_extension(recorder tensortap::capture)
tensortap_extension(reader tensortap::sdk tensortap::settings tensortap::storage)
