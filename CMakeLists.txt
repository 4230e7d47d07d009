cmake_minimum_required(VERSION 3.25)
project(tutti VERSION 0.1.0 DESCRIPTION "Rehearses a distributed training job" LANGUAGES C CXX)

option(TUTTI_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(TUTTI_BENCHMARKS "Build the benchmarks" OFF)
option(TUTTI_PYTHON "Build the Python package, which needs nanobind" OFF)
option(TUTTI_WERROR "Treat compiler warnings in the source as errors" OFF)
option(TUTTI_UNITY "Compile each library as one unit, which makes a build from scratch several times faster" OFF)
set(TUTTI_SANITIZE "" CACHE STRING "Sanitizers to build with, as -fsanitize takes them")

include(cmake/toolchain.cmake)
include(cmake/libraries.cmake)
include(cmake/cuda.cmake)

find_package(fmt 9 REQUIRED)
if(fmt_VERSION VERSION_GREATER_EQUAL 11)
  add_compile_definitions(FMT_DEPRECATED_HEAVY_CORE)  # Keeps fmt::format in <fmt/core.h>.
endif()
find_package(Threads REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)

# A library includes only from those in its USES, which are listed before it.
set(TUTTI_LIBRARIES
    base io model cluster job workload modules lowering parallel frameworks predict plan serving
    logs traces explain results inputs report numeric device transport reduce measure sweep api cli)
foreach(library IN LISTS TUTTI_LIBRARIES)
  add_subdirectory(src/${library})
endforeach()

if(NOT SKBUILD)
  include(cmake/install.cmake)
endif()
if(TUTTI_PYTHON)
  add_subdirectory(python)
endif()
if(TUTTI_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(tools/gpu_kit)
  add_subdirectory(tools/refit)
elseif(NOT SKBUILD)
  add_subdirectory(tools/refit EXCLUDE_FROM_ALL)
endif()
if(TUTTI_BENCHMARKS)
  add_subdirectory(benchmarks)
endif()
