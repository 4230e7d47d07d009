tutti_tests(predict LINKS tutti_predict tutti_frameworks)
