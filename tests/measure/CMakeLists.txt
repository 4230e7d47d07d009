tutti_tests(measure LINKS tutti_cli thread_ranks)
add_dependencies(test_measure tutti_modules)
