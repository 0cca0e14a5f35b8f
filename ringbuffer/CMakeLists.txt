tensortap_library(ringbuffer)
target_include_directories(tensortap_ringbuffer SYSTEM PRIVATE ${BOOST_INTERPROCESS_INCLUDE})
target_link_libraries(tensortap_ringbuffer PUBLIC Threads::Threads PRIVATE rt)
