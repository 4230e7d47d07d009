tutti_tests(sweep LINKS tutti_sweep)

add_library(kill_at MODULE kill_at.cpp)
target_link_libraries(kill_at PRIVATE ${CMAKE_DL_LIBS})

tutti_script_tests(sweep
  ENVIRONMENT KILL_AT_LIBRARY=$<TARGET_FILE:kill_at> PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/commands)
