tutti_tests(measure_system LINKS tutti_formats LABEL system)
target_compile_definitions(test_measure_system PRIVATE TUTTI_BINARY="$<TARGET_FILE:tutti>")
add_dependencies(test_measure_system tutti)
