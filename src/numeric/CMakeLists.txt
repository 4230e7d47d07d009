find_package(hwy REQUIRED)
tutti_library(numeric USES base LINKS hwy::hwy)

# These loops are what benchmarks time, so they are optimised in every preset. Highway includes its file once per
# instruction set, which a unity build cannot do.
target_compile_options(tutti_numeric PRIVATE -O2 -ftree-vectorize -ffp-contract=off)
set_source_files_properties(float_kernels.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
