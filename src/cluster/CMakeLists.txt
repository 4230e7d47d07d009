tutti_library(cluster USES base)

include(${PROJECT_SOURCE_DIR}/cmake/devices.cmake)
