tutti_tests(reduce LINKS thread_ranks tutti_measure tutti_reduce)
