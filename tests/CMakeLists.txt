find_package(GTest REQUIRED)

# One test program, <folder>_tests, from the files <folder>/*_test.cpp.
function(tensortap_tests folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*_test.cpp)
  if(NOT sources)
    return()
  endif()
  add_executable(${folder}_tests ${sources})
  # Test bodies compile several times faster unoptimised; the libraries stay optimised.
  target_compile_options(${folder}_tests PRIVATE -O0)
  target_include_directories(${folder}_tests PRIVATE . "${PROJECT_SOURCE_DIR}/${folder}/src")
  target_link_libraries(${folder}_tests PRIVATE ${ARGN} fmt::fmt GTest::gmock GTest::gtest_main)
  add_test(NAME ${folder} COMMAND ${folder}_tests)
endfunction()

tensortap_tests(core tensortap::core)
tensortap_tests(ringbuffer tensortap::ringbuffer)
tensortap_tests(storage tensortap::storage tensortap::sdk)
tensortap_tests(sdk tensortap::sdk tensortap::storage)
tensortap_tests(capture tensortap::capture tensortap::sdk tensortap::ringbuffer)
if(TENSORTAP_TORCH)
  tensortap_tests(torch tensortap::torch tensortap::sdk)
endif()
