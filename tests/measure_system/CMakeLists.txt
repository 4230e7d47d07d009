tutti_tests(measure_system LINKS tutti_inputs LABEL system RUNS_BINARY)
tutti_script_tests(measure_system ENVIRONMENT PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/support)
