tutti_tests(dlrm LINKS tutti_api thread_ranks)
add_dependencies(test_dlrm tutti_loadable_modules)
