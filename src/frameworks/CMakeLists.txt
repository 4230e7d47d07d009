tutti_library(frameworks USES base model cluster job workload modules lowering parallel)
