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

tutti_library(traces USES base io cluster workload predict logs LINKS tutti_chakra_messages)
