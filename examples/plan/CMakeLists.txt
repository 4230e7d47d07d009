cmake_minimum_required(VERSION 3.25)
project(best_layout CXX)

find_package(tutti 0.1 REQUIRED)
add_executable(best_layout best_layout.cpp)
target_link_libraries(best_layout PRIVATE tutti::tutti)
