add_library(transport_conformance STATIC conformance.cpp)
target_include_directories(transport_conformance PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(transport_conformance PUBLIC tutti_transport)
target_compile_options(transport_conformance PRIVATE -Og)

tutti_tests(transport LINKS transport_conformance thread_ranks)
if(TARGET tutti_nccl_host)
  add_subdirectory(gpu_double)
endif()
