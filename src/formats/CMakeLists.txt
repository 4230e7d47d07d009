find_package(nlohmann_json 3.11 REQUIRED)
tutti_room(formats USES base model cluster job workload frameworks predict plan measure
  LINKS nlohmann_json::nlohmann_json)
