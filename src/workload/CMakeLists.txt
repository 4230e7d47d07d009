tutti_library(workload HOT USES base cluster job)
