add_executable(rank_program rank_program.cpp)
target_link_libraries(rank_program PRIVATE transport_conformance)
add_dependencies(rank_program tutti_loadable_modules)

tutti_tests(transport_system LINKS tutti_transport LABEL system)
target_compile_definitions(test_transport_system PRIVATE
  RANK_PROGRAM="$<TARGET_FILE:rank_program>" MPIEXEC="${MPIEXEC_EXECUTABLE}")
add_dependencies(test_transport_system rank_program)

tutti_script_tests(transport_system ENVIRONMENT PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/support)
