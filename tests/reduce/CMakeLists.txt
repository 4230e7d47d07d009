tutti_tests(reduce LINKS thread_ranks tutti_measure tutti_reduce)
if(TARGET tutti_module_packing)
  add_dependencies(test_reduce tutti_module_cuda tutti_module_packing)
endif()
