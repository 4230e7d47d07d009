# The library that other programs link, what `cmake --install` copies, and the packages that CPack makes.
# The folders are fixed, because the binary and the library find their modules in ../lib/tutti.

include(CMakePackageConfigHelpers)

# One shared library holds all of src/, so that its users need none of tutti's own dependencies to compile. It
# exports only what include/tutti/ declares.
add_library(tutti_library SHARED $<TARGET_OBJECTS:tutti_base> $<TARGET_OBJECTS:tutti_reduce> $<TARGET_OBJECTS:tutti_api>)
target_link_libraries(tutti_library PRIVATE tutti_api)
set(public_symbols ${PROJECT_SOURCE_DIR}/cmake/public_symbols.map)
target_link_options(tutti_library PRIVATE LINKER:--version-script=${public_symbols})
target_include_directories(tutti_library INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_compile_features(tutti_library INTERFACE cxx_std_20)
set_target_properties(tutti_library PROPERTIES
  OUTPUT_NAME tutti EXPORT_NAME tutti LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR} LINK_DEPENDS ${public_symbols})

get_property(modules GLOBAL PROPERTY TUTTI_MODULES)
set_target_properties(tutti tutti_library ${modules} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS tutti ${modules} RUNTIME DESTINATION bin LIBRARY DESTINATION lib/tutti)
install(TARGETS tutti_library EXPORT tutti LIBRARY DESTINATION lib)
install(DIRECTORY include/tutti DESTINATION include)
install(EXPORT tutti NAMESPACE tutti:: FILE tutti-config.cmake DESTINATION lib/cmake/tutti)
write_basic_package_version_file(library/tutti-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/library/tutti-config-version.cmake DESTINATION lib/cmake/tutti)
install(FILES README.md LICENSE DESTINATION share/doc/tutti)
install(DIRECTORY docs DESTINATION share/doc/tutti)

set(CPACK_GENERATOR TGZ DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The tutti authors")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS openmpi-bin)
include(CPack)
