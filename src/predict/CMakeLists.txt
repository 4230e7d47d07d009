tutti_library(predict USES base cluster job workload)
