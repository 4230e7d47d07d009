tutti_library(workload USES base cluster job)
