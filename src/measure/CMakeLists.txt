tutti_library(measure USES base model cluster job workload modules predict results numeric device transport reduce)
