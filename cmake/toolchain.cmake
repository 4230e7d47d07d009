# Language level, output folders, the compiler cache and sanitizers.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

find_program(TUTTI_CCACHE ccache)
if(TUTTI_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # With a base folder, checkouts in different places share their cache entries.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1 ${TUTTI_CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
endif()

# Position-independent code would otherwise keep the compiler from inlining within a file.
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-fno-semantic-interposition>)

# On x86, GCC clears a small struct with `rep stos`, which takes longer to start than a call of memset takes in all.
include(CheckCXXCompilerFlag)
check_cxx_compiler_flag(-mstringop-strategy=libcall TUTTI_HAS_STRINGOP_STRATEGY)
if(TUTTI_HAS_STRINGOP_STRATEGY)
  add_compile_options($<$<AND:$<COMPILE_LANGUAGE:CXX>,$<CONFIG:Release>>:-mstringop-strategy=libcall>)
endif()

if(TUTTI_SANITIZE)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=${TUTTI_SANITIZE};-fno-sanitize-recover=all>")
  add_link_options(-fsanitize=${TUTTI_SANITIZE})
endif()
# Checking every pointer doubles the time to compile, and AddressSanitizer stops at a bad one anyway. Code that casts
# bytes to wider types takes the check of alignment back.
if(TUTTI_SANITIZE STREQUAL "address,undefined")
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-fno-sanitize=null,alignment,pointer-overflow>)
endif()
