tutti_library(sweep USES base io cluster job workload frameworks plan logs results inputs report measure)
