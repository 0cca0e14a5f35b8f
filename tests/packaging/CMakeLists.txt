# Installs this build, and builds other projects against the install. Their trees are kept, so a
# second run is quick.

set(work "${CMAKE_CURRENT_BINARY_DIR}")
add_test(NAME packaging_install
         COMMAND "${CMAKE_COMMAND}" --install "${PROJECT_BINARY_DIR}" --prefix "${work}/prefix")
set_tests_properties(packaging_install PROPERTIES FIXTURES_SETUP installed)

function(tensortap_consumer_test name source program)
  add_test(NAME ${name} COMMAND "${CMAKE_CTEST_COMMAND}"
    --build-and-test "${source}" "${work}/${name}" --build-noclean
    --build-generator "${CMAKE_GENERATOR}"
    --build-options "-DCMAKE_PREFIX_PATH=${work}/prefix" "-DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER}"
    --test-command ${program} runs)
  set_tests_properties(${name} PROPERTIES FIXTURES_REQUIRED installed)
endfunction()

tensortap_consumer_test(packaging_without_libtorch "${CMAKE_CURRENT_SOURCE_DIR}/consumer" consumer)
if(TENSORTAP_TORCH)
  tensortap_consumer_test(packaging_libtorch_example "${PROJECT_SOURCE_DIR}/examples/libtorch"
                          libtorch_train)
endif()

add_test(NAME packaging_lists_all_missing_libraries COMMAND "${CMAKE_COMMAND}"
  -S "${PROJECT_SOURCE_DIR}" -B "${work}/missing" -G "${CMAKE_GENERATOR}"
  "-DCMAKE_PREFIX_PATH=${CMAKE_PREFIX_PATH}" -DCMAKE_DISABLE_FIND_PACKAGE_fmt=ON
  -DCMAKE_DISABLE_FIND_PACKAGE_HDF5=ON -DCMAKE_DISABLE_FIND_PACKAGE_CLI11=ON)
set_tests_properties(packaging_lists_all_missing_libraries PROPERTIES PASS_REGULAR_EXPRESSION
  "cannot find: fmt, HDF5, CLI11\\..*apt-get install libfmt-dev libhdf5-dev libcli11-dev\n")

# Here too, so that the linter knows how it is compiled.
add_subdirectory(consumer EXCLUDE_FROM_ALL)
