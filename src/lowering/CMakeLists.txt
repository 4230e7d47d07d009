tutti_library(lowering USES base model cluster job workload modules)
