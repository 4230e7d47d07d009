tutti_library(results USES base io cluster logs)
