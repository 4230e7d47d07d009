tutti_library(plan USES base model cluster job workload modules lowering parallel frameworks predict LINKS Threads::Threads Eigen3::Eigen)
