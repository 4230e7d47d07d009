find_package(CLI11 2.1 REQUIRED)
tutti_library(cli USES base io cluster frameworks report transport measure api)

add_executable(tutti main.cpp main_allocator.cpp)
tutti_source_options(tutti)
target_compile_definitions(tutti PRIVATE TUTTI_VERSION="${PROJECT_VERSION}")
target_link_libraries(tutti PRIVATE tutti_cli CLI11::CLI11)
add_dependencies(tutti tutti_loadable_modules)
