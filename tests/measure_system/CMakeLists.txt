tutti_tests(measure_system LINKS tutti_inputs LABEL system RUNS_BINARY)
