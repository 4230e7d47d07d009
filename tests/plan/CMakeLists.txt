find_package(rapidcheck REQUIRED)
tutti_tests(plan LINKS tutti_plan rapidcheck)
