tutti_library(inputs USES base io model cluster job workload modules frameworks plan logs traces results)
