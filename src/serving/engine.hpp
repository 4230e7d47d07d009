#pragma once

#include <map>

#include "frameworks/vllm/settings.hpp"
#include "predict/predict.hpp"

namespace tutti {

/// How one GPU's memory is shared out, in bytes.
struct CacheRoom {
  Count weights = 0;
  Count step = 0;       ///< The tensors of the largest step that the scheduler may make.
  Count reserved = 0;   ///< What the engine leaves alone, and its communicators and CUDA graphs.
  Count cache = 0;      ///< What remains. May be negative.
  Count sequence = 0;   ///< One sequence's cache.
  Count length = 0;     ///< That sequence's tokens.
  Count sequences = 0;  ///< That fit, and so that a replica runs at most.
};

/// A job's replicas on a cluster: the time of any step, and the room for the cache. The cluster must outlive it.
class Engine {
 public:
  /// The job must have passed its checks.
  Engine(Job job, const Cluster& cluster);

  const Job& job() const { return job_; }
  const Cluster& cluster() const { return costs_.cluster(); }
  const vllm::EngineLimits& limits() const { return limits_; }

  /// From one step of a batch to its next, with so many such batches in the pipeline. Each is simulated once.
  double step_s(const StepBatch& step, Count batches = 1);
  /// From the start of one such step to that of the next, if that need not wait for its result.
  double interval_s(const StepBatch& step) {
    return step_s(step, job_.layout.pp) / static_cast<double>(job_.layout.pp);
  }

  /// For sequences of that length, by stage.
  std::vector<CacheRoom> stage_rooms(Count length) const;
  /// Of the stage that holds fewest.
  CacheRoom room(Count length) const;
  /// The same for the job's own length. Throws InputError if no sequence fits.
  CacheRoom require_room() const;

 private:
  struct StepTime {
    double latency_s = 0;
    double busiest_stage_s = 0;
  };

  Workload workload_of(const StepBatch& step);

  Job job_;
  CostModel costs_;
  const Framework* framework_;
  vllm::EngineLimits limits_;
  Implementation implementation_;
  Pipeline pipeline_;
  std::vector<MemoryPeak> trial_;  ///< By stage.
  std::map<StepBatch, StepTime> times_;
};

/// Gives a predicted step the engine's rule for what fits: its cache must lie in the room that the engine sets aside.
void apply_cache_room(const Engine& engine, Prediction& prediction);

}  // namespace tutti
