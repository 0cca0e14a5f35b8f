find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module
             OPTIONAL_COMPONENTS Development.SABIModule)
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

# The extension tensortap._<name>_ext, from the sources in bindings/<name>/.
function(tensortap_extension name)
  file(GLOB sources CONFIGURE_DEPENDS bindings/${name}/*.cpp)
  if(NOT sources)
    return()
  endif()
  nanobind_add_module(_${name}_ext STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS
                      NB_DOMAIN tensortap_${name} ${sources})
  set_target_properties(_${name}_ext PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${package}")
  target_include_directories(_${name}_ext PRIVATE bindings)
  target_link_libraries(_${name}_ext PRIVATE fmt::fmt ${ARGN})
endfunction()

tensortap_extension(recorder tensortap::capture)
tensortap_extension(reader tensortap::sdk tensortap::storage)
