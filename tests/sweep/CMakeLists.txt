tutti_tests(sweep LINKS tutti_sweep)

add_library(kill_at MODULE kill_at.cpp)
target_link_libraries(kill_at PRIVATE ${CMAKE_DL_LIBS})

find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)
file(GLOB scripts CONFIGURE_DEPENDS *_test.py)
foreach(script IN LISTS scripts)
  cmake_path(GET script STEM name)
  add_test(NAME sweep.${name} COMMAND Python3::Interpreter -B ${script})
  set_tests_properties(sweep.${name} PROPERTIES LABELS system TIMEOUT 600 SKIP_RETURN_CODE 77 ENVIRONMENT
    "TUTTI=$<TARGET_FILE:tutti>;KILL_AT_LIBRARY=$<TARGET_FILE:kill_at>;PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/commands")
endforeach()
