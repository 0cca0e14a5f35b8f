# The C++ contenders. run.py drives them, and does all pairing, checking and reporting.
add_executable(bench_producer native/producer.cpp)
target_link_libraries(bench_producer PRIVATE tensortap::capture)
add_dependencies(bench_producer ${tensortap_programs})

if(TENSORTAP_TORCH)
  add_executable(bench_mlp_trainer native/mlp_trainer.cpp)
  target_link_libraries(bench_mlp_trainer PRIVATE tensortap::torch)
  add_dependencies(bench_mlp_trainer ${tensortap_programs})
endif()

# Writes the run that dashboard/first_paint.py opens.
add_executable(bench_large_run dashboard/large_run.cpp)
target_link_libraries(bench_large_run PRIVATE tensortap::storage tensortap::core)
