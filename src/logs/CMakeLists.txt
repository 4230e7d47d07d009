tutti_library(logs USES base io cluster)
