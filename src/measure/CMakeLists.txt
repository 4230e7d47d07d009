tutti_library(measure USES base model cluster job workload modules predict numeric device transport reduce)
