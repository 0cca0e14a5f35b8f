# Against an installed tensortap:
#
#   cmake -S . -B build -DCMAKE_PREFIX_PATH=<prefix> && cmake --build build
#   build/libtorch_train runs/libtorch
cmake_minimum_required(VERSION 3.25)
project(libtorch_example LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(tensortap REQUIRED COMPONENTS torch sdk)
endif()

add_executable(libtorch_train train.cpp)
target_link_libraries(libtorch_train PRIVATE tensortap::torch)

add_executable(libtorch_watch watch.cpp)
target_link_libraries(libtorch_watch PRIVATE tensortap::sdk)

target_compile_definitions(libtorch_train PRIVATE WATCH_PROGRAM="$<TARGET_FILE:libtorch_watch>")
add_dependencies(libtorch_train libtorch_watch ${tensortap_programs})
