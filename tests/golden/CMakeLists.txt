tutti_tests(golden LINKS tutti_formats tutti_predict)
