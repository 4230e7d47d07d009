#pragma once

// Each queues the kernel behind the Device function of the same name, and gives the launch's status.

#include <cuda_runtime_api.h>

#include <cstdint>

#include "device/check_data.hpp"

namespace tutti {

cudaError_t launch_embedding_lookup(const float* table, const std::int64_t* indices, float* out, std::int64_t width,
                                    std::int64_t bags, std::int64_t rows_per_bag, cudaStream_t stream);
cudaError_t launch_elementwise(void* memory, std::int64_t bytes, cudaStream_t stream);
cudaError_t launch_delay(std::uint64_t nanoseconds, cudaStream_t stream);
cudaError_t launch_write_check_data(const CheckData& data, cudaStream_t stream);
/// Adds to `total`, which is device memory.
cudaError_t launch_count_wrong(const CheckData& data, unsigned long long* total, cudaStream_t stream);

}  // namespace tutti
