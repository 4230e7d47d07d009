#include "parallel/data_parallel/zero/coordinator.hpp"

#include <algorithm>

namespace tutti::zero {

Coordinator::Coordinator(const Engine& engine, const ModuleWalk& walk)
    : engine_(&engine), walk_(&walk), states_(engine.parameters.size()) {
  mark_persistent_parameters();
  record_trace();
  play_second_microbatch();
  for (State& state : states_) state.present = state.persistent;
  start_microbatch();
}

void Coordinator::mark_persistent_parameters() {
  Count room = engine_->options.model_persistence_threshold;
  for (std::size_t parameter = 0; parameter < states_.size(); ++parameter) {
    const Count elems = engine_->elems_of(parameter);
    states_[parameter].persistent = elems <= std::min(room, engine_->options.param_persistence_threshold);
    if (states_[parameter].persistent) room -= elems;
  }
}

void Coordinator::record_trace() {
  std::vector<std::size_t> last_use(states_.size(), std::numeric_limits<std::size_t>::max());
  Count elems = 0;
  for (const auto* pass : {&walk_->forward, &walk_->backward}) {
    for (const Visit& visit : *pass) {
      if (visit.kind != Visit::Kind::enter) continue;
      const Count entry = std::ssize(elems_before_);
      entries_.push_back(&visit);
      elems_before_.push_back(elems);
      for (std::size_t parameter = visit.first; parameter < visit.first + visit.count; ++parameter) {
        if (last_use[parameter] < uses_.size()) uses_[last_use[parameter]].next_entry = entry;
        last_use[parameter] = uses_.size();
        uses_.push_back({parameter, entry});
        if (!visit.is_leaf) elems += engine_->elems_of(parameter);
      }
    }
  }
  starts_.push_back(0);
  for (const LocalParameter* parameter : engine_->parameters) starts_.push_back(starts_.back() + parameter->elems);
}

void Coordinator::play_second_microbatch() {
  // The first dropped each parameter on leaving its module, persistent or not, but backward never leaves an
  // embedding. If an optimizer step lies between the two, it gathered the persistent ones again.
  for (State& state : states_) state.present = state.persistent;
  if (engine_->microbatches > 1) {
    for (const auto* pass : {&walk_->forward, &walk_->backward}) {
      for (const Visit& visit : *pass) {
        if (visit.kind != Visit::Kind::enter && visit.kind != Visit::Kind::leave) continue;
        for (State& state : std::span(states_).subspan(visit.first, visit.count)) {
          state.present = state.persistent && visit.kind == Visit::Kind::enter;
        }
      }
    }
  }
  start_microbatch();
  for (const auto* pass : {&walk_->forward, &walk_->backward}) {
    for (const Visit& visit : *pass) {
      if (visit.kind == Visit::Kind::enter) enter(visit);
      if (visit.kind == Visit::Kind::leave) leave(visit);
      if (visit.kind == Visit::Kind::begin_recomputation) set_recomputing(true);
      if (visit.kind == Visit::Kind::end_recomputation) set_recomputing(false);
      if (visit.kind == Visit::Kind::leave_recomputing_module) leave_recomputing_module();
    }
  }
}

void Coordinator::start_microbatch() {
  for (State& state : states_) state = {.persistent = state.persistent, .present = state.present};
  recomputed_.clear();
  entry_ = 0;
  live_ = 0;
  queue_head_ = 0;
  uses_met_ = 0;
  decisions_met_ = 0;
}

void Coordinator::gather(std::size_t parameter, std::vector<std::size_t>& list) {
  if (states_[parameter].present) return;
  states_[parameter].present = true;
  live_ += engine_->elems_of(parameter);
  list.push_back(parameter);
}

void Coordinator::drop(std::size_t parameter) {
  states_[parameter].present = false;
  live_ -= engine_->elems_of(parameter);
  dropped_.push_back(parameter);
}

std::size_t Coordinator::pop_use() {
  const Use& use = uses_[queue_head_++];
  states_[use.parameter].mark = use.entry;
  return use.parameter;
}

Coordinator::Gathers Coordinator::enter(const Visit& module) {
  needed_.clear();
  prefetched_.clear();
  for (const Use& use : std::span(uses_).subspan(uses_met_, module.count)) {
    gather(use.parameter, needed_);
    states_[use.parameter].next_entry = use.next_entry;
    if (recomputing_ && !engine_->trains(use.parameter) && !std::exchange(states_[use.parameter].recomputed, true))
      recomputed_.push_back(use.parameter);
  }
  uses_met_ += module.count;
  while (queue_head_ < uses_met_) pop_use();

  // The last parameter overshoots the budget, so `live_` can pass its limit.
  const ZeroOptions& options = engine_->options;
  const Count budget = std::min(options.prefetch_bucket_size, options.max_live_parameters - live_);
  const Count live_before = live_;
  while (queue_head_ < uses_.size() && live_ - live_before < budget) gather(pop_use(), prefetched_);
  ++entry_;
  return {needed_, prefetched_};
}

// ZeRO adds up the modules to come in the way that suits the module being left. After a leaf module it counts
// every module with all below it, and otherwise only each module's own parameters, of which a leaf module has none.
bool Coordinator::is_reused_soon(const Visit& module, std::size_t parameter) const {
  const Count distance = engine_->options.max_reuse_distance;
  if (!module.is_leaf) {
    const Count next = states_[parameter].next_entry;
    return next >= 0 && elems_before_[next] - elems_before_[entry_] < distance;
  }
  Count passed = 0;
  for (const Visit* entry : std::span(entries_).subspan(entry_)) {
    if (passed >= distance) break;
    if (parameter >= entry->inner_first && parameter - entry->inner_first < entry->inner_count) return true;
    if (entry->inner_count > 0)
      passed += starts_[entry->inner_first + entry->inner_count] - starts_[entry->inner_first];
  }
  return false;
}

std::span<const std::size_t> Coordinator::leave(const Visit& module) {
  dropped_.clear();
  for (std::size_t parameter = module.first; parameter < module.first + module.count; ++parameter) {
    if (decisions_met_ == drops_.size()) {
      const State& state = states_[parameter];
      drops_.push_back(!state.persistent && state.mark <= entry_ && !is_reused_soon(module, parameter));
    }
    if (drops_[decisions_met_++] && !states_[parameter].recomputed) drop(parameter);
  }
  return dropped_;
}

std::span<const std::size_t> Coordinator::leave_recomputing_module() {
  dropped_.clear();
  for (const std::size_t parameter : recomputed_) {
    states_[parameter].recomputed = false;
    if (!states_[parameter].persistent) drop(parameter);
  }
  recomputed_.clear();
  return dropped_;
}

std::span<const std::size_t> Coordinator::end_backward() {
  dropped_.clear();
  for (std::size_t parameter = 0; parameter < states_.size(); ++parameter) {
    if (states_[parameter].present && !states_[parameter].persistent) dropped_.push_back(parameter);
  }
  return dropped_;
}

}  // namespace tutti::zero
