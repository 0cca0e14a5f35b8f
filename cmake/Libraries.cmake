# Finds the libraries that tensortap links. Installed too, since whoever links a static library
# needs the same ones. Nothing here fails: what is missing is listed, to be reported all at once.

set(tensortap_missing "")
set(tensortap_missing_debian "")
set(tensortap_missing_conda "")

macro(tensortap_expect found name debian conda)
  if(NOT ${found})
    list(APPEND tensortap_missing "${name}")
    string(APPEND tensortap_missing_debian " ${debian}")
    string(APPEND tensortap_missing_conda " ${conda}")
  endif()
endmacro()

function(tensortap_describe_missing result)
  list(JOIN tensortap_missing ", " names)
  string(CONCAT text "tensortap cannot find: ${names}.\n"
    "On Debian or Ubuntu, install them with\n"
    "  sudo apt-get install${tensortap_missing_debian}\n"
    "or, in a conda environment, with\n"
    "  conda install -c conda-forge${tensortap_missing_conda}\n"
    "If they are installed elsewhere, add that place to CMAKE_PREFIX_PATH.")
  set(${result} "${text}" PARENT_SCOPE)
endfunction()

macro(tensortap_find_core_libraries)
  find_package(Threads REQUIRED)
  find_package(nlohmann_json 3.11 QUIET)
  tensortap_expect(nlohmann_json_FOUND nlohmann_json nlohmann-json3-dev nlohmann_json)
  find_package(fmt QUIET)
  tensortap_expect(fmt_FOUND fmt libfmt-dev fmt)
  find_package(hwy QUIET)
  tensortap_expect(hwy_FOUND Highway libhwy-dev libhwy)
  find_package(yaml-cpp QUIET)
  tensortap_expect(yaml-cpp_FOUND yaml-cpp libyaml-cpp-dev yaml-cpp)
  if(TARGET yaml-cpp AND NOT TARGET yaml-cpp::yaml-cpp) # before 0.8
    add_library(yaml-cpp::yaml-cpp INTERFACE IMPORTED)
    target_link_libraries(yaml-cpp::yaml-cpp INTERFACE yaml-cpp)
  endif()
  find_package(PkgConfig QUIET)
  tensortap_expect(PkgConfig_FOUND pkg-config pkgconf pkg-config)
  if(PkgConfig_FOUND)
    pkg_check_modules(xxhash QUIET IMPORTED_TARGET libxxhash)
    pkg_check_modules(utf8proc QUIET IMPORTED_TARGET libutf8proc)
  endif()
  tensortap_expect(xxhash_FOUND xxHash libxxhash-dev xxhash)
  tensortap_expect(utf8proc_FOUND utf8proc libutf8proc-dev libutf8proc)
endmacro()

macro(tensortap_find_storage_libraries)
  enable_language(C) # FindHDF5 needs it
  find_package(HDF5 QUIET COMPONENTS C)
  tensortap_expect(HDF5_FOUND HDF5 libhdf5-dev hdf5)
  if(PkgConfig_FOUND)
    pkg_check_modules(zstd QUIET IMPORTED_TARGET libzstd)
  endif()
  tensortap_expect(zstd_FOUND zstd libzstd-dev zstd)
  find_package(ZLIB QUIET)
  tensortap_expect(ZLIB_FOUND zlib zlib1g-dev zlib)
endmacro()

# Makes tensortap::libtorch from the project's own find_package(Torch), or else from the LibTorch in
# LibTorch_ROOT, CMAKE_PREFIX_PATH or the given folders. We do not call find_package(Torch): with
# pip's torch it demands the CUDA toolkit, which nothing here needs.
function(tensortap_find_libtorch)
  if(TARGET tensortap::libtorch)
    return()
  endif()
  set(libraries torch)
  if(NOT TARGET torch)
    find_path(LibTorch_ROOT include/ATen/core/Tensor.h HINTS ${CMAKE_PREFIX_PATH} ${ARGN}
              NO_DEFAULT_PATH DOC "The folder with LibTorch's include/ and lib/")
    set(lib "${LibTorch_ROOT}/lib")
    if(NOT EXISTS "${lib}/libtorch_cpu.so")
      return()
    endif()
    # Nothing calls libtorch.so, but loading it registers the devices other than the CPU.
    set(libraries "-Wl,--push-state,--no-as-needed,${lib}/libtorch.so,--pop-state"
                  "${lib}/libtorch_cpu.so" "${lib}/libc10.so")
    set(includes "${LibTorch_ROOT}/include" "${LibTorch_ROOT}/include/torch/csrc/api/include")
  endif()
  add_library(tensortap::libtorch INTERFACE IMPORTED)
  target_include_directories(tensortap::libtorch INTERFACE ${includes})
  target_link_libraries(tensortap::libtorch INTERFACE ${libraries})
endfunction()
