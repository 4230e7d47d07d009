tutti_tests(grad_reduce LINKS tutti_measure tutti_model tutti_report thread_ranks)
if(TARGET tutti_module_gloo)
  tutti_script_tests(grad_reduce)
endif()
