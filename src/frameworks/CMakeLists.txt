tutti_library(frameworks USES base io model cluster job workload modules lowering parallel)
