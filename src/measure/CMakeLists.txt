tutti_library(measure USES base model cluster job workload predict numeric device transport reduce)
