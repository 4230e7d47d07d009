tutti_tests(measure LINKS tutti_measure tutti_report)
