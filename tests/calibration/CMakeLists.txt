tutti_tests(calibration LINKS tutti_cli)
