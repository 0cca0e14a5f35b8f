tensortap_library(storage)
target_link_libraries(tensortap_storage
  PUBLIC tensortap::core
  PRIVATE fmt::fmt hdf5::hdf5 PkgConfig::xxhash PkgConfig::zstd)
