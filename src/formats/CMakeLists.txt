find_package(nlohmann_json 3.11 REQUIRED)
find_package(ZLIB REQUIRED)
find_package(yaml-cpp REQUIRED)
if(NOT TARGET yaml-cpp::yaml-cpp)
  add_library(yaml-cpp::yaml-cpp ALIAS yaml-cpp)  # Before 0.8 the target has no namespace.
endif()

# Protobuf's own package file knows what newer versions must be linked with; Debian 12 has only CMake's module.
find_package(protobuf CONFIG QUIET)
if(NOT protobuf_FOUND)
  find_package(Protobuf REQUIRED)
endif()
set(chakra_code ${CMAKE_CURRENT_BINARY_DIR}/chakra.pb.cc)
add_custom_command(OUTPUT ${chakra_code} ${CMAKE_CURRENT_BINARY_DIR}/chakra.pb.h
  COMMAND protobuf::protoc --cpp_out=${CMAKE_CURRENT_BINARY_DIR} -I${CMAKE_CURRENT_SOURCE_DIR}/chakra chakra.proto
  DEPENDS chakra/chakra.proto)
add_library(tutti_chakra_messages STATIC ${chakra_code})
target_include_directories(tutti_chakra_messages SYSTEM PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}>)
target_link_libraries(tutti_chakra_messages PUBLIC protobuf::libprotobuf-lite)

tutti_library(formats USES base model cluster job workload modules frameworks predict plan measure
  LINKS nlohmann_json::nlohmann_json yaml-cpp::yaml-cpp ZLIB::ZLIB tutti_chakra_messages)
