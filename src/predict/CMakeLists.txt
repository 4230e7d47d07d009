tutti_library(predict HOT USES base cluster job workload)
