tutti_tests(reduce LINKS tutti_reduce)
