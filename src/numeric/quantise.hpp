#pragma once

// Lossy packing of fp32 values. 16 bits is fp16. At 8, 4 and 2 bits each block holds its least value and its step as
// fp32, then a code per value, so a value is off by at most half a step: (most - least) / (2^bits - 1) / 2. A block
// with a NaN or an infinity in it comes back as NaN.

#include <cstddef>

#include "tutti/base/dtype.hpp"

namespace tutti {

struct Quantisation {
  Count bits = 8;              ///< 16, 8, 4 or 2.
  Count block_elements = 256;  ///< The last block may be shorter.
};

/// Each function throws InputError for other bits, or a block without elements.
Count quantised_bytes(Count elements, Quantisation how);

/// `packed` has `quantised_bytes` and is aligned to 2 bytes.
void quantise(const float* values, Count elements, Quantisation how, std::byte* packed);
void restore(const std::byte* packed, Count elements, Quantisation how, float* values);

}  // namespace tutti
