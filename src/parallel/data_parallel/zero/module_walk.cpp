#include "parallel/data_parallel/zero/module_walk.hpp"

#include <algorithm>
#include <ranges>

#include "parallel/data_parallel/gradient_order.hpp"

namespace tutti::zero {
namespace {

constexpr std::size_t whole_model = ~std::size_t{0};
constexpr Visit enter_whole_model{.kind = Visit::Kind::enter, .inner_count = whole_model};

Visit compute_visit(BlockId block) { return {.kind = Visit::Kind::compute, .block = block}; }

/// The visits of one layer, with parameters counted from its first.
class LayerWalk {
 public:
  /// `tied` is the place, counted likewise and so wrapped around, of a parameter that an earlier layer holds.
  LayerWalk(const LoweredLayer& layer, bool linear_is_one_function, std::size_t tied)
      : layer_(layer), order_(gradient_order(layer, linear_is_one_function)), tied_(tied) {
    if (layer.module != nullptr) list_events(layer.module->root, layer.module->is_decoder, false);
    const int opens = layer.module != nullptr ? layer.module->opens : 0;
    const int closes = layer.module != nullptr ? layer.module->closes : 0;
    visits.forward.assign(opens, enter_whole_model);
    run_forward(visits.forward, events_.size(), false);
    visits.forward.push_back(compute_visit(layer.after_forward));
    visits.backward.assign(layer.has_backward() ? closes : 0, enter_whole_model);
    run_backward();
  }

  ModuleWalk visits;

 private:
  /// The forward pass enters or leaves a module, or runs an operator.
  struct Event {
    Visit visit;
    const Module* module = nullptr;
    std::size_t op = 0;
    bool in_leaf = false;
  };

  Visit entry_of(const Module& module, std::size_t first_op) const {
    Visit visit{.is_leaf = module.opaque_to_hooks};
    for (std::size_t place = layer_.parameters.size(); place-- > 0;) {
      const LocalParameter& local = layer_.parameters[place];
      if (local.op < first_op || local.op >= ops_) continue;
      visit.inner_first = place;
      ++visit.inner_count;
      const auto is_read = [&](const Module& child) { return &child == local.module && child.read_by_parent; };
      if (local.module != &module && !module.opaque_to_hooks && std::ranges::none_of(module.children, is_read))
        continue;
      visit.first = place;
      ++visit.count;
    }
    if (visit.count == 0 && !module.parameters.empty())
      visit = {.first = tied_, .count = 1, .inner_first = tied_, .inner_count = 1};
    return visit;
  }

  void list_events(const Module& module, bool is_hooked, bool in_leaf) {
    const std::size_t entry = events_.size();
    const std::size_t first_op = ops_;
    if (is_hooked) events_.push_back({.module = &module});
    if (module.op) events_.push_back({.visit = compute_visit(no_block), .op = ops_++, .in_leaf = in_leaf});
    in_leaf = in_leaf || module.opaque_to_hooks;
    for (const Module& child : module.children) list_events(child, !in_leaf && !child.name.empty(), in_leaf);
    if (!is_hooked) return;
    events_[entry].visit = entry_of(module, first_op);
    events_.push_back(events_[entry]);
    events_.back().visit.kind = Visit::Kind::leave;
  }

  /// A parameter that the parent holds too stays until that is left.
  static bool is_idle_leave(const Module& module, const Visit& visit) {
    return visit.kind == Visit::Kind::leave && module.read_by_parent;
  }

  void run_forward(std::vector<Visit>& all, std::size_t end, bool again) const {
    for (const Event& event : std::span(events_).first(end)) {
      if (event.module != nullptr) {
        if (!is_idle_leave(*event.module, event.visit)) all.push_back(event.visit);
      } else if (!again || event.op < layer_.recomputation->last_op + (layer_.recomputation->runs_last_op ? 1 : 0)) {
        if (again) all.push_back(compute_visit(layer_.ops[event.op].before_recomputed));
        all.push_back(compute_visit(layer_.ops[event.op].forward));
      }
    }
  }

  /// Checkpointing recomputes a layer when backward first needs a saved tensor, and stops once that is back.
  std::size_t last_saving_event() const {
    const auto saves = [&](const Event& event) {
      if (event.module == nullptr) return event.op == layer_.recomputation->last_op;
      return event.module->saves_mask && event.visit.kind == Visit::Kind::enter;
    };
    return static_cast<std::size_t>(std::find_if(events_.rbegin(), events_.rend(), saves).base() - events_.begin()) - 1;
  }

  // Backward meets the events in reverse, with entering and leaving swapped.
  void run_backward() {
    std::vector<Visit>& all = visits.backward;
    const std::size_t last_saving = layer_.recomputation ? last_saving_event() : events_.size();
    if (!layer_.recomputation) all.push_back(compute_visit(layer_.before_backward));
    auto gradient = order_.begin();
    std::optional<int> depth;  // Below the module that backward was in when it recomputed, until it leaves that.
    for (std::size_t index = events_.size(); index-- > 0;) {
      if (index == last_saving) {
        all.push_back(compute_visit(layer_.recomputation->before));
        all.push_back({Visit::Kind::begin_recomputation});
        run_forward(all, index + 1, true);
        all.push_back({Visit::Kind::end_recomputation});
        depth = 0;
        all.push_back(compute_visit(layer_.recomputation->after));
      }
      const Event& event = events_[index];
      if (event.module != nullptr) {
        mirror(event);
        if (depth) *depth += event.visit.kind == Visit::Kind::leave ? 1 : -1;
        if (depth && *depth < 0) {
          if (event.module->input_needs_gradient) all.push_back({Visit::Kind::leave_recomputing_module});
          depth.reset();
        }
        continue;
      }
      all.push_back(compute_visit(layer_.ops[event.op].backward));
      for (; gradient != order_.end() && layer_.parameters[*gradient].op >= event.op; ++gradient) {
        if (!event.in_leaf) all.push_back({Visit::Kind::gradient, *gradient, 1});
      }
    }
  }

  void mirror(const Event& event) {
    const Module& module = *event.module;
    Visit visit = event.visit;
    const bool enters = visit.kind == Visit::Kind::leave;
    visit.kind = enters ? Visit::Kind::enter : Visit::Kind::leave;
    // A leaf's gradients are taken together, when all are there.
    for (std::size_t own = 0; !enters && visit.is_leaf && own < visit.count; ++own) {
      if (layer_.parameters[visit.first + own].trained())
        visits.backward.push_back({Visit::Kind::gradient, visit.first + own, 1});
    }
    // Backward leaves a module with the gradient of its input, which tokens lack.
    const bool takes_tokens = module.op && (std::holds_alternative<op::Embedding>(*module.op) ||
                                            std::holds_alternative<op::PositionEmbedding>(*module.op));
    const bool leaves = !takes_tokens && module.input_needs_gradient && !is_idle_leave(module, visit);
    if (module.has_backward && !module.no_grad && (enters || leaves)) visits.backward.push_back(visit);
  }

  const LoweredLayer& layer_;
  std::vector<std::size_t> order_;
  std::size_t tied_;
  std::vector<Event> events_;
  std::size_t ops_ = 0;
};

void append_visits(std::vector<Visit>& all, const std::vector<Visit>& visits, std::size_t first_parameter) {
  for (Visit visit : visits) {
    if (visit.kind == Visit::Kind::leave && visit.count == 0) continue;
    if (visit.kind == Visit::Kind::compute && visit.block == no_block) continue;
    visit.first += first_parameter;
    visit.inner_first = visit.inner_count == whole_model ? 0 : visit.inner_first + first_parameter;
    all.push_back(visit);
  }
  all.push_back({.kind = Visit::Kind::layer_end});
}

/// The place of the tied parameter that the layer borrows.
std::size_t place_of_borrowed(const LoweredLayer& layer, const std::vector<const LocalParameter*>& parameters) {
  Parameter::Tie tie = Parameter::Tie::none;
  for (const PlacedParameter& placed : list_parameters(layer.module->root)) tie = std::max(tie, placed.parameter->tie);
  const auto owner =
      std::ranges::find(parameters, tie, [](const LocalParameter* local) { return local->parameter->tie; });
  return static_cast<std::size_t>(owner - parameters.begin());
}

}  // namespace

ModuleWalk walk_modules(const Chunk& chunk, bool linear_is_one_function) {
  std::map<std::pair<const LoweredLayer*, std::size_t>, ModuleWalk> known;
  std::vector<std::pair<const ModuleWalk*, std::size_t>> layers;
  ModuleWalk walk;
  std::size_t first = 0;
  for (const LoweredLayer* layer : chunk.layers) {
    const std::size_t tied = layer->borrowed_elems > 0 ? place_of_borrowed(*layer, chunk.parameters()) - first : 0;
    const auto [own, is_new] = known.try_emplace({layer, tied});
    if (is_new) own->second = LayerWalk(*layer, linear_is_one_function, tied).visits;
    append_visits(walk.forward, own->second.forward, first);
    layers.emplace_back(&own->second, first);
    first += layer->parameters.size();
  }
  for (const auto& [own, start] : layers | std::views::reverse) append_visits(walk.backward, own->backward, start);
  return walk;
}

}  // namespace tutti::zero
