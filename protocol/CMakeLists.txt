tensortap_library(protocol)
target_link_libraries(tensortap_protocol
  PUBLIC tensortap::ringbuffer tensortap::rundir
  PRIVATE fmt::fmt)
