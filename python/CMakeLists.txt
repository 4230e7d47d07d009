# The package `tutti`. It is installed into a wheel, and is also importable from python/ in the build folder.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

set(package ${PROJECT_BINARY_DIR}/python/tutti)
nanobind_add_module(tutti_python NB_SUPPRESS_WARNINGS NOMINSIZE bindings/module.cpp bindings/commands.cpp
  bindings/values.cpp bindings/reducer.cpp)
tutti_source_options(tutti_python)
target_compile_definitions(tutti_python PRIVATE TUTTI_VERSION="${PROJECT_VERSION}")
target_link_libraries(tutti_python PRIVATE tutti_api)
# PyTorch brings its own protobuf and fmt, so nothing of the libraries is exported.
target_link_options(tutti_python PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(tutti_python PROPERTIES
  OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package} UNITY_BUILD ${TUTTI_UNITY})
add_dependencies(tutti_python tutti)

file(GLOB entries CONFIGURE_DEPENDS tutti/*.py tutti/*.pyi tutti/py.typed tutti/torch)
file(MAKE_DIRECTORY ${package})
foreach(entry IN LISTS entries ITEMS ${PROJECT_BINARY_DIR}/bin ${PROJECT_BINARY_DIR}/lib)
  cmake_path(GET entry FILENAME name)
  file(CREATE_LINK ${entry} ${package}/${name} SYMBOLIC)
endforeach()

if(SKBUILD)
  get_property(modules GLOBAL PROPERTY TUTTI_MODULES)
  set_target_properties(tutti_python tutti ${modules} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS tutti_python LIBRARY DESTINATION tutti COMPONENT python)
  install(TARGETS tutti ${modules}
    RUNTIME DESTINATION tutti/bin COMPONENT python LIBRARY DESTINATION tutti/lib/tutti COMPONENT python)
endif()
