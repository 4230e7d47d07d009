tutti_library(cluster USES base)
