tutti_library(job USES base model cluster)
