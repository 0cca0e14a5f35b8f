tensortap_library(core)
target_link_libraries(tensortap_core PRIVATE fmt::fmt hwy::hwy PkgConfig::utf8proc)
