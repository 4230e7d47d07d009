tutti_tests(golden LINKS tutti_inputs tutti_predict)
