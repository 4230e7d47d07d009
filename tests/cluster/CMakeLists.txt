tutti_tests(cluster LINKS tutti_cluster)
