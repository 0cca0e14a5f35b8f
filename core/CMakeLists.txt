tensortap_library(core)
target_link_libraries(tensortap_core
  PUBLIC nlohmann_json::nlohmann_json
  PRIVATE fmt::fmt hwy::hwy yaml-cpp::yaml-cpp PkgConfig::xxhash)
