tutti_tests(model LINKS tutti_model tutti_modules tutti_inputs)
