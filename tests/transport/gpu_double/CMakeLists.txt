# The modules' own sources, linked against the double in place of CUDA and NCCL.
tutti_tests(nccl_double LINKS transport_conformance thread_ranks tutti_api)
target_sources(test_nccl_double PRIVATE cuda_double.cpp nccl_double.cpp)
target_link_libraries(test_nccl_double PRIVATE tutti_cuda_host tutti_nccl_host)
set_source_files_properties(cuda_double.cpp nccl_double.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
