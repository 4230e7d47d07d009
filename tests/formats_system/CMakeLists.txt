tutti_tests(formats_system LINKS tutti_formats LABEL system RUNS_BINARY)
