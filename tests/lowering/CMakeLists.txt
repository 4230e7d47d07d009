tutti_tests(lowering LINKS tutti_frameworks)
