tutti_library(sweep USES base model cluster job workload frameworks predict plan measure formats report)
