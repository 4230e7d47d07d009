tutti_tests(transformer LINKS tutti_frameworks)
