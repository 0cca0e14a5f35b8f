tensortap_library(rundir)
target_link_libraries(tensortap_rundir
  PUBLIC tensortap::core nlohmann_json::nlohmann_json
  PRIVATE fmt::fmt PkgConfig::xxhash)
tensortap_precompile_headers(tensortap_rundir)
