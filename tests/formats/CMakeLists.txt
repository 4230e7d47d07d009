tutti_tests(formats LINKS tutti_cli)
set_target_properties(test_formats PROPERTIES UNITY_BUILD ON)
