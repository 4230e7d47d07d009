tutti_library(modules USES base model job)
