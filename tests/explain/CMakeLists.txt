tutti_tests(explain LINKS tutti_cli)
