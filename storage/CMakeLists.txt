tensortap_library(storage)
target_link_libraries(tensortap_storage
  PUBLIC tensortap::core tensortap::rundir
  PRIVATE fmt::fmt hdf5::hdf5 PkgConfig::xxhash PkgConfig::zstd ZLIB::ZLIB)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set_source_files_properties(src/format/checksum_avx2.cpp PROPERTIES
                              COMPILE_OPTIONS "-mavx2;-O3")
endif()
