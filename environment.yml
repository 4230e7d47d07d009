# Everything that builds and tests tutti without root. scripts/install uses it where it may not use apt.
name: tutti
channels:
  - conda-forge
dependencies:
  - cxx-compiler
  - c-compiler
  - cmake>=3.25
  - ninja
  - ccache
  - cli11
  - fmt
  - rapidjson
  - tomlplusplus
  - eigen
  - yaml-cpp
  - zlib
  - libhwy
  - libprotobuf
  - openmpi
  - openblas
  - gtest
  - gmock
  - benchmark
  - rapidcheck
  - python>=3.10
