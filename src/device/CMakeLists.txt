tutti_library(device USES base cluster numeric LINKS ${CMAKE_DL_LIBS})
# Its loops stand in for a device's kernels, so they are optimised in every preset.
target_compile_options(tutti_device PRIVATE -O2 -ftree-vectorize)

find_library(TUTTI_OPENBLAS_LIBRARY openblas)
find_path(TUTTI_OPENBLAS_INCLUDE cblas.h PATH_SUFFIXES openblas)
if(TUTTI_OPENBLAS_LIBRARY AND TUTTI_OPENBLAS_INCLUDE)
  tutti_module(openblas SOURCES modules/openblas.cpp LINKS tutti_base ${TUTTI_OPENBLAS_LIBRARY})
  target_include_directories(tutti_module_openblas SYSTEM PRIVATE ${TUTTI_OPENBLAS_INCLUDE})
else()
  message(STATUS "No OpenBLAS: the CPU will have no GEMMs")
endif()

if(TUTTI_HAS_CUDA)
  # The host's code is apart from the libraries, so that tests can link it against a double.
  add_library(tutti_cuda_host OBJECT modules/cuda.cpp)
  tutti_source_options(tutti_cuda_host)
  target_include_directories(tutti_cuda_host SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
  target_link_libraries(tutti_cuda_host PUBLIC tutti_base)
  tutti_module(cuda SOURCES modules/cuda_kernels.cu LINKS tutti_cuda_host CUDA::cudart)
  tutti_module(cublas SOURCES modules/cublas.cpp LINKS tutti_base CUDA::cublas)
endif()
