#pragma once

#include <span>

#include "reduce/layout.hpp"
#include "tutti/reduce/reducer.hpp"

namespace tutti {

// These two move elements, counted in row-major order, between a tensor and wire memory. Each returns whether a finite
// value overflowed.
bool read_tensor(const TensorSpec& spec, const TensorData& data, Count first, Count elements, DType wire,
                 std::byte* target);
bool write_tensor(const TensorSpec& spec, const TensorData& data, Count first, Count elements, DType wire,
                  const std::byte* source);

/// Throws InputError, naming the tensor, if it cannot be written in place.
void check_tensor_data(const PlanLayout& layout, std::size_t tensor, const TensorData& data);

/// Checks each, and that no memory would be reduced twice.
void check_all_tensor_data(const PlanLayout& layout, std::span<const TensorData> tensors);

}  // namespace tutti
