tutti_library(reduce USES base numeric device LINKS Threads::Threads)
target_compile_options(tutti_reduce PRIVATE -O2)  # Benchmarks time it, whatever the preset.

if(TUTTI_HAS_CUDA)
  tutti_module(packing SOURCES modules/packing.cu)
  # It is loaded beside PyTorch, which brings a CUDA runtime of its own version.
  set_target_properties(tutti_module_packing PROPERTIES CUDA_RUNTIME_LIBRARY Static)
endif()
