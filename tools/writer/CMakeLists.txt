tensortap_library(writer)
target_link_libraries(tensortap_writer
  PUBLIC tensortap::rundir tensortap::settings
  PRIVATE tensortap::protocol tensortap::storage fmt::fmt)

add_executable(tensortap_writer_program main.cpp)
set_target_properties(tensortap_writer_program PROPERTIES OUTPUT_NAME tensortap-writer)
target_link_libraries(tensortap_writer_program PRIVATE tensortap::writer)
