tensortap_library(torch)
target_link_libraries(tensortap_torch PUBLIC tensortap::capture tensortap::libtorch PRIVATE ${CMAKE_DL_LIBS})
# at::RecordFunction has other members without NDEBUG, and LibTorch is released with it.
target_compile_definitions(tensortap_torch PRIVATE NDEBUG)
# Reading LibTorch's headers is nearly all of the work, so it is done once.
set_target_properties(tensortap_torch PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
