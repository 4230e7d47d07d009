#pragma once

#include <string_view>

#include "base/collective.hpp"

namespace tutti {

/// Whether a SimAI workload may begin with this word.
bool is_simai_policy(std::string_view word);

/// Empty for an operation that SimAI lacks.
constexpr std::string_view simai_word(Collective op) {
  switch (op) {
    case Collective::all_reduce:
      return "ALLREDUCE";
    case Collective::all_gather:
      return "ALLGATHER";
    case Collective::reduce_scatter:
      return "REDUCESCATTER";
    case Collective::all_to_all:
      return "ALLTOALL";
    default:
      return "";
  }
}

}  // namespace tutti
