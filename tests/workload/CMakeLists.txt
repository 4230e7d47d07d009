tutti_tests(workload LINKS tutti_inputs rapidcheck)
