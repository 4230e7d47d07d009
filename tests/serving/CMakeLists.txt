tutti_tests(serving LINKS tutti_cli)
