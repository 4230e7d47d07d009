# A project of its own, since it needs clang and only a few of the libraries. scripts/fuzz builds and runs it.
cmake_minimum_required(VERSION 3.25)
project(tutti_fuzz LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 20)

find_package(fmt REQUIRED)
find_package(Protobuf REQUIRED)
find_package(RapidJSON REQUIRED)
find_package(tomlplusplus REQUIRED)
find_package(ZLIB REQUIRED)

set(src ${PROJECT_SOURCE_DIR}/../src)
file(GLOB_RECURSE text_sources ${src}/base/*.cpp ${src}/io/*.cpp ${src}/workload/*.cpp
  ${src}/cluster/nccl_environment.cpp ${src}/cluster/token_routing.cpp)
file(GLOB_RECURSE trace_sources ${src}/traces/*.cpp ${src}/logs/*.cpp)
list(FILTER trace_sources EXCLUDE REGEX "/(write[a-z_]*|workload_[a-z]*|perfetto|training_log|training/.*)\\.cpp$")
file(GLOB training_sources ${src}/logs/training_log.cpp ${src}/logs/training/*.cpp)
set(megatron ${src}/frameworks/megatron)
file(GLOB job_sources ${src}/model/*.cpp ${src}/job/*.cpp)
file(GLOB megatron_sources ${megatron}/*flag*.cpp ${megatron}/forks.cpp ${megatron}/patterns.cpp ${megatron}/scopes.cpp
  ${megatron}/stated_settings.cpp ${megatron}/script/*.cpp ${src}/frameworks/configs.cpp)
list(FILTER megatron_sources EXCLUDE REGEX "/write[a-z_]*\\.cpp$")
protobuf_generate_cpp(chakra_code chakra_header ${src}/traces/chakra/chakra.proto)

add_executable(fuzz_parsers parsers.cpp ${text_sources} ${trace_sources} ${training_sources} ${job_sources}
  ${megatron_sources} ${chakra_code})
set_target_properties(fuzz_parsers PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
set_source_files_properties(${text_sources} PROPERTIES UNITY_GROUP text)
set_source_files_properties(${trace_sources} PROPERTIES UNITY_GROUP trace)
set_source_files_properties(${training_sources} PROPERTIES UNITY_GROUP training)
set_source_files_properties(${job_sources} PROPERTIES UNITY_GROUP job)
set_source_files_properties(${megatron_sources} PROPERTIES UNITY_GROUP megatron)
set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
target_compile_options(fuzz_parsers PRIVATE -O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS ${sanitizers})
target_compile_options(fuzz_parsers PRIVATE -fsanitize-ignorelist=${PROJECT_SOURCE_DIR}/ignored.txt)
target_link_options(fuzz_parsers PRIVATE ${sanitizers})
target_include_directories(fuzz_parsers PRIVATE ${src} ${src}/../include ${PROJECT_BINARY_DIR})
target_link_libraries(fuzz_parsers PRIVATE fmt::fmt protobuf::libprotobuf-lite tomlplusplus::tomlplusplus yaml-cpp ZLIB::ZLIB)
