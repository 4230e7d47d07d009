tutti_library(results USES base io cluster job workload predict plan serving logs traces explain)
