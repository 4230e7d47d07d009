tutti_library(model USES base)
