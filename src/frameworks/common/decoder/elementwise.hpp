#pragma once

#include "frameworks/common/decoder/section_writer.hpp"

// Bytes are those that the kernels of each stack read and write, added up kernel by kernel.

namespace tutti::decoder {

/// Of `rows` vectors of `columns` elements, each element `width` bytes wide.
Elementwise norm_work(const Setting& setting, Count rows, Count columns, Count width);

/// Between the MLP's two products, with `elems` outputs. It saves its input.
Elementwise activation_work(const Setting& setting, Count elems);

/// Dropout on a branch's output, and the sum with the hidden states.
Elementwise residual_work(const Setting& setting);

/// Rotary positions on `elems` elements of queries and keys.
Elementwise rotary_work(const Setting& setting, Count elems);

}  // namespace tutti::decoder
