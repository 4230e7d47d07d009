tutti_tests(formats_system LINKS tutti_inputs LABEL system RUNS_BINARY)
