tutti_library(results USES base io cluster job workload predict plan logs traces explain)
