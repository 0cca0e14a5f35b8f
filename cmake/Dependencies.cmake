# Finds all that this build needs, and names everything that is missing in one error.

include(Libraries)

# An active conda environment is searched, as its user would expect.
if(DEFINED ENV{CONDA_PREFIX} AND NOT CMAKE_PREFIX_PATH)
  set(CMAKE_PREFIX_PATH "$ENV{CONDA_PREFIX}")
endif()

tensortap_find_core_libraries()
tensortap_find_storage_libraries()
find_package(CLI11 2.1 QUIET)
tensortap_expect(CLI11_FOUND CLI11 libcli11-dev cli11)
find_path(BOOST_INTERPROCESS_INCLUDE boost/interprocess/mapped_region.hpp)
tensortap_expect(BOOST_INTERPROCESS_INCLUDE Boost.Interprocess libboost-dev libboost-headers)

if(TENSORTAP_PYTHON)
  find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module
               OPTIONAL_COMPONENTS Development.SABIModule)
  tensortap_expect(Python_FOUND "Python's headers (3.10 or later)" python3-dev python)
endif()
if(TENSORTAP_TESTS)
  find_package(GTest QUIET)
  tensortap_expect("TARGET;GTest::gmock" GoogleTest libgmock-dev gmock)
endif()

if(tensortap_missing)
  tensortap_describe_missing(problem)
  message(FATAL_ERROR "${problem}")
endif()

if(TENSORTAP_TORCH)
  if(NOT LibTorch_ROOT)
    find_package(Python QUIET COMPONENTS Interpreter)
    execute_process(
      COMMAND "${Python_EXECUTABLE}" -c
              "from importlib.util import find_spec as f; print(*f('torch').submodule_search_locations)"
      OUTPUT_VARIABLE torch_package OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  endif()
  tensortap_find_libtorch(${torch_package})
  if(NOT TARGET tensortap::libtorch)
    message(FATAL_ERROR "TENSORTAP_TORCH is on, but there is no LibTorch. Run `pip install torch`, "
                        "or set LibTorch_ROOT to the folder with its include/ and lib/.")
  endif()
endif()
