# Ranks as threads of one process. The rest of this folder is headers, which any suite may include.
add_library(thread_ranks STATIC shared_process.cpp threads.cpp)
tutti_source_options(thread_ranks)
target_include_directories(thread_ranks PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(thread_ranks PUBLIC tutti_transport)
set_target_properties(thread_ranks PROPERTIES UNITY_BUILD ${TUTTI_UNITY})
