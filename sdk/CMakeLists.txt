tensortap_library(sdk)
target_link_libraries(tensortap_sdk PUBLIC tensortap::core PRIVATE tensortap::storage fmt::fmt)
