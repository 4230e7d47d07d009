tutti_library(plan USES base model cluster job workload frameworks predict LINKS Threads::Threads)
