tutti_tests(formats LINKS tutti_cli rapidcheck)
