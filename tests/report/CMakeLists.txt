tutti_tests(report LINKS tutti_cli)
