tutti_tests(measure_system LINKS tutti_formats LABEL system RUNS_BINARY)
