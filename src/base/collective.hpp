#pragma once

#include "tutti/base/dtype.hpp"

namespace tutti {

enum class Collective : std::uint8_t {
  all_reduce,
  all_gather,
  reduce_scatter,
  all_to_all,
  broadcast,
  reduce,
  gather,
  scatter,
  send,
  recv,
  barrier,
};

constexpr bool is_point_to_point(Collective op) { return op == Collective::send || op == Collective::recv; }

constexpr bool has_root(Collective op) {
  return op == Collective::broadcast || op == Collective::reduce || op == Collective::gather ||
         op == Collective::scatter;
}

std::string_view name_of(Collective op);

/// Ignores letter case, underscores and hyphens: AllReduce is all_reduce.
std::optional<Collective> find_collective(std::string_view name);

/// Bus bandwidth over algorithm bandwidth, as nccl-tests defines it, with size the larger of input and output.
double bus_factor(Collective op, Count ranks);

}  // namespace tutti
