# A program, benchmark_NAME, for each NAME.cpp of this folder, and whatever its sub-folders build.
find_package(benchmark REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(benchmark_${name} ${source})
  tutti_source_options(benchmark_${name})
  target_link_libraries(benchmark_${name} PRIVATE tutti_cli benchmark::benchmark)
endforeach()

file(GLOB folders CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(folder IN LISTS folders)
  cmake_path(GET folder PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
