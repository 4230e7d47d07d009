#pragma once

#include "serving/load.hpp"

namespace tutti {

struct ServingLimits {
  Given<double> ttft_ms;
  Given<double> tpot_ms;
  Given<bool> disaggregated;  ///< Both kinds are searched if it is absent.

  bool allow_first_token(const LoadFigures& figures) const { return !ttft_ms || figures.ttft_s * 1e3 <= *ttft_ms; }
  bool allow(const LoadFigures& figures) const {
    return allow_first_token(figures) && (!tpot_ms || figures.tpot_s * 1e3 <= *tpot_ms);
  }
};

ServingLimits read_serving_limits(OptionReader& in);

struct ServingSearch {
  JobOptions job;  ///< With the GPUs of all servers. The degrees that it has are held, in each server.
  ServingLimits limits;
  bool holds_concurrency = false;
  Given<Count> max_tp;
  Given<Count> max_pp;
  Given<Count> max_dp;
  Given<Count> max_ep;
  Count top = 10;
};

/// Equal servers that have nothing to do with each other.
struct Pool {
  Count servers = 0;
  Job job;  ///< Of one: its share of the load, or its step if it runs only one phase.
};

struct Deployment {
  Pool pool;  ///< That decodes, and prefills too unless the next does.
  std::optional<Pool> prefill;
  Count concurrency = 0;
  LoadFigures figures;
  double transfer_s = 0;  ///< Of one request's cache.
};

struct ServingPlan {
  /// For each layout of the servers that decode, its best within the limits, with and without a pool for prefill. Most
  /// tokens a second first.
  std::vector<Deployment> best;
  /// Of each of those two kinds, the ones within the limit on the first token that no other beats in both throughput
  /// and time per token. Fastest for one user first.
  std::vector<Deployment> frontier;
  Count layouts = 0;  ///< Of a server, that are valid and hold a sequence.
  std::map<std::string_view, Count> rejected;
  double least_ttft_s = 0;  ///< Of any, whatever the limits. Likewise the next.
  double least_tpot_s = 0;
};

/// Throws InputError if no layout is valid, or none holds a sequence.
ServingPlan plan_serving(const ServingSearch& search, const Model& model, const Cluster& cluster, Warnings& warnings);

}  // namespace tutti
