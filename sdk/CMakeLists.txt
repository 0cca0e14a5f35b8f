tensortap_library(sdk)
target_link_libraries(tensortap_sdk
  PUBLIC tensortap::core tensortap::rundir
  PRIVATE tensortap::settings tensortap::storage fmt::fmt)
