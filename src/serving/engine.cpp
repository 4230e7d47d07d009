#include "serving/engine.hpp"

#include <cmath>

#include "base/fail.hpp"
#include "base/interrupt.hpp"
#include "base/numbers.hpp"
#include "base/units.hpp"
#include "lowering/kv_cache.hpp"
#include "parallel/experts/deepep.hpp"

namespace tutti {
namespace {

Count bytes_of_kind(const MemoryPeak& peak, MemoryKind kind) { return peak.by_kind[static_cast<std::size_t>(kind)]; }

Count step_tensors(const MemoryPeak& peak) {
  return bytes_of_kind(peak, MemoryKind::activations) + bytes_of_kind(peak, MemoryKind::buffers);
}

}  // namespace

Engine::Engine(Job job, const Cluster& cluster)
    : job_(std::move(job)),
      costs_(cluster, job_.framework, job_.layout.gpus()),
      framework_(&framework_named(job_.framework)),
      limits_(vllm::limits_of(job_, cluster.device)),
      implementation_(framework_->implement(job_)),
      pipeline_(framework_->parallelize(job_, implementation_.tree).pipeline) {
  require_room_for(cluster, job_.layout.gpus());
  if (const auto fault = check_dispatcher(job_, cluster)) throw InputError(fault->message);
  trial_ = memory_peaks(
      workload_of({.prompts = limits_.step_sequences, .prompt_tokens = limits_.step_tokens / limits_.step_sequences}));
}

Workload Engine::workload_of(const StepBatch& step) {
  implementation_.options.step = step;
  Workload workload;
  workload.ranks = job_.layout.gpus();
  Warnings unheard;
  framework_->generate({job_, implementation_, pipeline_, workload, unheard});
  return workload;
}

double Engine::step_s(const StepBatch& step, Count batches) {
  auto known = times_.find(step);
  if (known == times_.end()) {
    check_interrupt();
    const Workload workload = workload_of(step);
    StepTime time;
    if (job_.layout.pp == 1) {
      time.latency_s = predict_step_time_s(workload, costs_);
    } else {
      const Prediction prediction = predict(workload, costs_, trial_);
      time.latency_s = prediction.step_time_s;
      for (const StagePrediction& stage : prediction.stages)
        time.busiest_stage_s = std::max(time.busiest_stage_s, time.latency_s - stage.time.bubble_s);
    }
    known = times_.emplace(step, time).first;
  }
  return std::max(known->second.latency_s, static_cast<double>(batches) * known->second.busiest_stage_s);
}

// Windows hold more while a prompt goes through them, which the tokens of one step in each stage do at a time.
std::vector<CacheRoom> Engine::stage_rooms(Count length) const {
  const ModuleTree& tree = implementation_.tree;
  std::vector<std::pair<Count, Count>> of_type;
  of_type.reserve(tree.types.size());
  for (const LayerModule& layer : tree.types)
    of_type.emplace_back(cache_bytes(layer.root, job_, length, 1),
                         cache_bytes(layer.root, job_, length, limits_.step_tokens * job_.layout.pp));
  const Count reserved = std::llround((1 - limits_.memory_share) * costs_.memory_bytes() + costs_.reserved_bytes(0));
  std::vector<CacheRoom> rooms;
  std::size_t place = 0;
  for (const MemoryPeak& trial : trial_) {
    CacheRoom room{bytes_of_kind(trial, MemoryKind::weights), step_tensors(trial), reserved};
    room.length = length;
    room.cache = std::llround(costs_.memory_bytes()) - room.weights - room.step - reserved;
    Count in_prefill = 0;
    for (Count layer = 0; layer < pipeline_.chunk_layers[rooms.size()]; ++layer, ++place) {
      room.sequence += of_type[tree.type_at(place)].first;
      in_prefill += of_type[tree.type_at(place)].second;
    }
    room.sequences = room.cache < in_prefill ? 0 : 1 + (room.cache - in_prefill) / std::max<Count>(room.sequence, 1);
    rooms.push_back(room);
  }
  return rooms;
}

CacheRoom Engine::room(Count length) const {
  return std::ranges::min(stage_rooms(length), {},
                          [](const CacheRoom& room) { return std::pair(room.sequences, room.cache); });
}

CacheRoom Engine::require_room() const {
  const CacheRoom found = room(job_.seq_len);
  if (found.sequences > 0) return found;
  const auto size = [](Count bytes) { return human_bytes(static_cast<double>(bytes)); };
  fail(
      "the weights leave no room for one sequence of {} tokens, whose cache takes {} on each GPU: of the {} of {}, "
      "weights take {}, a step's tensors {} and the engine's reserve {}; raise --tp, --pp or --ep, or use --dtype fp8 "
      "or "
      "--kv-dtype fp8",
      with_commas(found.length), size(found.sequence), human_bytes(costs_.memory_bytes()), cluster().device.name,
      size(found.weights), size(found.step), size(found.reserved));
}

void apply_cache_room(const Engine& engine, Prediction& prediction) {
  const std::vector<CacheRoom> rooms = engine.stage_rooms(engine.job().seq_len);
  double most_gib = 0;
  prediction.fits = true;
  for (std::size_t index = 0; index < rooms.size(); ++index) {
    StagePrediction& stage = prediction.stages[index];
    const Count reserved = rooms[index].reserved + std::max<Count>(rooms[index].step - step_tensors(stage.memory), 0);
    stage.reserved_gib = static_cast<double>(reserved) / gib;
    const double taken_gib = static_cast<double>(stage.memory.bytes + reserved) / gib;
    stage.fits = taken_gib <= prediction.device_memory_gib;
    prediction.fits = prediction.fits && stage.fits;
    most_gib = std::max(most_gib, taken_gib);
  }
  prediction.reserved_gib = most_gib - prediction.peak_memory_gib;
}

}  // namespace tutti
