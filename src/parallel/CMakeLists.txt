tutti_library(parallel USES base model cluster job workload modules lowering)
