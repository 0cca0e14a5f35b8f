cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(tensortap 0.1 REQUIRED COMPONENTS capture sdk)
  if(TARGET tensortap::libtorch)
    message(FATAL_ERROR "LibTorch was looked for, though it was not asked for")
  endif()
endif()

add_executable(consumer consumer.cpp)
target_link_libraries(consumer PRIVATE tensortap::capture tensortap::sdk)
