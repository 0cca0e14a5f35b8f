tensortap_library(settings)
target_link_libraries(tensortap_settings
  PUBLIC tensortap::core nlohmann_json::nlohmann_json
  PRIVATE fmt::fmt yaml-cpp::yaml-cpp)
tensortap_precompile_headers(tensortap_settings)
