tutti_tests(base LINKS tutti_base)
