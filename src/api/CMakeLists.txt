tutti_library(api USES base io cluster job workload modules frameworks predict plan serving logs traces explain results inputs
  report numeric device transport measure sweep)
