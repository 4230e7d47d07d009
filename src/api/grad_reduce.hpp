#pragma once

#include "api/on_ranks.hpp"
#include "measure/grad_reduce.hpp"

namespace tutti::api {

struct GradReduceRequest {
  GradReduceBench bench;
  RunningOptions running;
  std::string host_only_option;  ///< How messages cite one that was given and that a GPU has no use for, or empty.
};

const OptionGroups& grad_reduce_options();
GradReduceRequest read_grad_reduce(const Options& given, Warnings& warnings);

RanksOutcome<GradReduceResult> grad_reduce(GradReduceRequest request, Context& context,
                                           const RanksCaller<GradReduceResult>& caller);

}  // namespace tutti::api
