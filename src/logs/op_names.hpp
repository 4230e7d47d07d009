#pragma once

#include <optional>
#include <string_view>

#include "base/collective.hpp"

namespace tutti {

/// The operation behind another tool's name for it: allreduce_coalesced, _reduce_scatter_base, isend, Bcast.
std::optional<Collective> find_foreign_collective(std::string_view name);

/// The type behind another tool's name for it: c10::BFloat16, long int, Float8_e4m3fn.
std::optional<DType> find_foreign_dtype(std::string_view name);

}  // namespace tutti
