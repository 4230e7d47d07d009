tutti_tests(library LINKS tutti_library LABEL system)
tutti_script_tests(library ENVIRONMENT LIBRARY=$<TARGET_FILE:tutti_library> NM=${CMAKE_NM})
