tutti_tests(plan LINKS tutti_plan rapidcheck)
