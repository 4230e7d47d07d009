tutti_tests(grad_reduce LINKS tutti_measure tutti_model)
