tutti_tests(parallel LINKS tutti_frameworks)
