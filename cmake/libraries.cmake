# How a folder of src/ becomes a library, a run-time module or a test program.

function(tutti_source_options target)
  set(warnings -Wall -Wextra -Wshadow -Wno-missing-field-initializers)
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
    list(APPEND warnings -Wno-restrict -Wno-maybe-uninitialized)  # False alarms in std::string and std::variant.
  endif()
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND TUTTI_UNITY)
    list(APPEND warnings -Wno-subobject-linkage)  # It takes the included source files for headers.
  endif()
  if(TUTTI_WERROR)
    list(APPEND warnings -Werror)
  endif()
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${warnings}>")
  if(TUTTI_SANITIZE STREQUAL "address,undefined" AND target MATCHES "^tutti_(numeric|device|transport|reduce|measure)$")
    target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-fsanitize=alignment>)
  endif()
  target_include_directories(${target} PUBLIC
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src>)
endfunction()

# tutti_library(NAME [HOT] [USES tutti-libraries...] [LINKS other-libraries...]) builds tutti_NAME from every .cpp below
# the current folder, except main.cpp, main_*.cpp and the folder modules/. HOT raises the release preset's -O2 to -O3.
function(tutti_library name)
  cmake_parse_arguments(PARSE_ARGV 1 library "HOT" "" "USES;LINKS")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
  list(FILTER sources EXCLUDE REGEX "^(modules/|main[._])")
  add_library(tutti_${name} STATIC ${sources})
  tutti_source_options(tutti_${name})
  if(library_HOT AND CMAKE_BUILD_TYPE STREQUAL Release AND CMAKE_CXX_FLAGS_RELEASE STREQUAL -O2)
    target_compile_options(tutti_${name} PRIVATE -O3)
  endif()
  foreach(used IN LISTS library_USES)
    target_link_libraries(tutti_${name} PUBLIC tutti_${used})
  endforeach()
  target_link_libraries(tutti_${name} PUBLIC fmt::fmt PRIVATE ${library_LINKS})
  set_target_properties(tutti_${name} PROPERTIES UNITY_BUILD ${TUTTI_UNITY} UNITY_BUILD_BATCH_SIZE 0)
endfunction()

# tutti_module(NAME SOURCES files... [LINKS libraries...]) builds lib/tutti/libtutti_NAME.so, loaded at run time.
add_custom_target(tutti_loadable_modules)
function(tutti_module name)
  cmake_parse_arguments(PARSE_ARGV 1 module "" "" "SOURCES;LINKS")
  add_library(tutti_module_${name} MODULE ${module_SOURCES})
  tutti_source_options(tutti_module_${name})
  target_link_libraries(tutti_module_${name} PRIVATE ${module_LINKS})
  set_target_properties(tutti_module_${name} PROPERTIES
    OUTPUT_NAME tutti_${name} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/tutti)
  add_dependencies(tutti_loadable_modules tutti_module_${name})
  set_property(GLOBAL APPEND PROPERTY TUTTI_MODULES tutti_module_${name})
endfunction()

# tutti_tests(NAME LINKS libraries... [LABEL label] [RUNS_BINARY]) builds test_NAME from the *_test.cpp files of the
# current folder. Tests labelled `unit`, the default, also run under the sanitizers. RUNS_BINARY is for those that
# include support/binary.hpp.
add_custom_target(unit_tests)
function(tutti_tests name)
  cmake_parse_arguments(PARSE_ARGV 1 tests "RUNS_BINARY" "LABEL" "LINKS")
  if(NOT tests_LABEL)
    set(tests_LABEL unit)
  endif()
  file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
  add_executable(test_${name} ${sources})
  target_link_libraries(test_${name} PRIVATE ${tests_LINKS} GTest::gtest_main GTest::gmock)
  target_include_directories(test_${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_compile_options(test_${name} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)  # Tests take longer to compile than to run.
  set_target_properties(test_${name} PROPERTIES UNITY_BUILD ${TUTTI_UNITY} UNITY_BUILD_BATCH_SIZE 0)
  if(tests_LABEL STREQUAL unit)
    add_dependencies(unit_tests test_${name})
  endif()
  if(tests_RUNS_BINARY)
    target_compile_definitions(test_${name} PRIVATE TUTTI_BINARY="$<TARGET_FILE:tutti>")
    add_dependencies(test_${name} tutti)
  endif()
  # Tests run in tests/, so that they name their data as data/...
  gtest_discover_tests(test_${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tests PROPERTIES LABELS ${tests_LABEL} TIMEOUT 300)
endfunction()

# tutti_script_tests(NAME [ENVIRONMENT variables...]) makes a test of each *_test.py of the current folder. They find the
# binary in $TUTTI, need only Python's standard library, and exit with 77 to be skipped.
function(tutti_script_tests name)
  cmake_parse_arguments(PARSE_ARGV 1 tests "" "" "ENVIRONMENT")
  list(APPEND tests_ENVIRONMENT TUTTI=$<TARGET_FILE:tutti>)
  file(GLOB scripts CONFIGURE_DEPENDS *_test.py)
  foreach(script IN LISTS scripts)
    cmake_path(GET script STEM stem)
    add_test(NAME ${name}.${stem} COMMAND Python3::Interpreter -B ${script})
    set_tests_properties(${name}.${stem} PROPERTIES
      ENVIRONMENT "${tests_ENVIRONMENT}" LABELS system TIMEOUT 600 SKIP_RETURN_CODE 77)
  endforeach()
endfunction()
