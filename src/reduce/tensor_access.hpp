#pragma once

#include <map>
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

/// The memory of the tensors that one run has been given so far.
class ClaimedMemory {
 public:
  /// Throws InputError, naming the tensor, if it cannot be written in place or would be reduced twice.
  void claim(const PlanLayout& layout, std::size_t tensor, const TensorData& data);

 private:
  struct Claim {
    std::uintptr_t end = 0;
    std::size_t tensor = 0;
  };

  std::map<std::uintptr_t, Claim> by_start_;
};

/// Claims each.
void check_all_tensor_data(const PlanLayout& layout, std::span<const TensorData> tensors);

}  // namespace tutti
