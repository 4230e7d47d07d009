tutti_tests(api LINKS tutti_cli)
