find_package(benchmark REQUIRED)
add_executable(benchmark_predict predict.cpp)
tutti_source_options(benchmark_predict)
target_link_libraries(benchmark_predict PRIVATE tutti_cli benchmark::benchmark)

# replay_overhead.py compiles this itself, with the MPI that it runs. Here it meets the warnings and clang-tidy.
if(TARGET tutti_module_mpi)
  find_package(MPI REQUIRED COMPONENTS C)
  add_library(bare_replay OBJECT bare_replay.cpp)
  tutti_source_options(bare_replay)
  target_compile_definitions(bare_replay PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  target_link_libraries(bare_replay PRIVATE MPI::MPI_C)
endif()
