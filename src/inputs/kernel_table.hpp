#pragma once

#include "base/options.hpp"
#include "cluster/lone_kernel.hpp"

// A row of a table of kernels. docs/commands/predict.md lists the kinds and the columns of each.

namespace tutti {

inline constexpr std::array<std::string_view, 14> kernel_columns{"kernel",   "dtype",   "batch",   "m",     "n",
                                                                 "k",        "seq_len", "kv_len",  "heads", "kv_heads",
                                                                 "head_dim", "window",  "experts", "top_k"};

/// Throws InputError, naming the column, for a cell that is missing or cannot be right.
LoneKernel kernel_of_row(const Options& cells);

}  // namespace tutti
