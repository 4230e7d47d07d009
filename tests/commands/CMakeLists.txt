# Tests that run the binary as a user does. They need only Python's standard library.
find_package(Python3 3.9 REQUIRED COMPONENTS Interpreter)

file(GLOB scripts CONFIGURE_DEPENDS *_test.py)
foreach(script IN LISTS scripts)
  cmake_path(GET script STEM name)
  add_test(NAME commands.${name} COMMAND Python3::Interpreter -B ${script})
  set_tests_properties(commands.${name} PROPERTIES
    ENVIRONMENT TUTTI=$<TARGET_FILE:tutti> LABELS system TIMEOUT 600 SKIP_RETURN_CODE 77)
endforeach()
