tutti_library(serving USES base cluster job workload lowering parallel frameworks predict)
