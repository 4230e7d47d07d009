tutti_tests(io LINKS tutti_io)
