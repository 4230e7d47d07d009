tutti_library(explain USES base cluster job workload predict traces)
