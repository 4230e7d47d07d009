tutti_tests(measure LINKS tutti_cli)
add_dependencies(test_measure tutti_modules)
