find_package(nlohmann_json 3.11 REQUIRED)
find_package(ZLIB REQUIRED)
find_package(yaml-cpp REQUIRED)
if(NOT TARGET yaml-cpp::yaml-cpp)
  add_library(yaml-cpp::yaml-cpp ALIAS yaml-cpp)  # Before 0.8 the target has no namespace.
endif()

tutti_library(io USES base LINKS nlohmann_json::nlohmann_json yaml-cpp::yaml-cpp ZLIB::ZLIB)
