tutti_tests(model LINKS tutti_model tutti_formats)
