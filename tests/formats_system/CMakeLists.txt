tutti_tests(formats_system LINKS tutti_formats LABEL system)
target_compile_definitions(test_formats_system PRIVATE TUTTI_BINARY="$<TARGET_FILE:tutti>")
add_dependencies(test_formats_system tutti)
