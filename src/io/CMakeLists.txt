find_package(Iconv REQUIRED)
find_package(RapidJSON REQUIRED)
find_package(tomlplusplus REQUIRED)
find_package(ZLIB REQUIRED)
find_package(yaml-cpp REQUIRED)
if(NOT TARGET yaml-cpp::yaml-cpp)
  add_library(yaml-cpp::yaml-cpp ALIAS yaml-cpp)  # Before 0.8 the target has no namespace.
endif()

tutti_library(io USES base LINKS Iconv::Iconv tomlplusplus::tomlplusplus yaml-cpp::yaml-cpp ZLIB::ZLIB)
# Release 1.1.0 has no target, and spells its variable in capitals.
target_include_directories(tutti_io SYSTEM PRIVATE ${RapidJSON_INCLUDE_DIRS} ${RAPIDJSON_INCLUDE_DIRS})
# RapidJSON only asks for this under NDEBUG.
target_compile_definitions(tutti_io PRIVATE "RAPIDJSON_FORCEINLINE=__attribute__((always_inline))")
