# Compiles src/cluster/devices/*.yaml in. Each line "key: value  # source" becomes a member's initialiser in
# device_files.inc, so a file's keys come in the order of DeviceSpec. The file's text is kept beside them.

file(GLOB device_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/cluster/devices/*.yaml)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${device_files})
set(initialisers "")
foreach(device_file IN LISTS device_files)
  file(READ ${device_file} text)
  string(REGEX REPLACE "^format: [^\n]*\nversion: [^\n]*| *#[^\n]*" "" members "${text}")
  string(REGEX REPLACE "\n(name|alias|family|relative|network): ([^\n]*)" "\n.\\1 = \"\\2\"," members "${members}")
  string(REGEX REPLACE "\ngpu_link: ([^\n]*)" "\n.gpu_link = *find_gpu_link(\"\\1\")," members "${members}")
  string(REGEX REPLACE "\n([a-z0-9_]+): ([^\n]*)" "\n.\\1 = \\2," members "${members}")
  string(APPEND initialisers "{{${members}}, R\"yaml(${text})yaml\"},\n")
endforeach()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/device_files.inc CONTENT "@initialisers@" @ONLY)
target_include_directories(tutti_cluster PRIVATE ${PROJECT_BINARY_DIR}/generated)
