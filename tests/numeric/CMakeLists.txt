tutti_tests(numeric LINKS tutti_numeric)

# Every fp32 input takes too long for the suite. Build and run it by name.
add_executable(every_conversion EXCLUDE_FROM_ALL every_conversion.cpp)
tutti_source_options(every_conversion)
target_compile_options(every_conversion PRIVATE -O2)
target_link_libraries(every_conversion PRIVATE tutti_numeric)
