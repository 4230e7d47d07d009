#include "parallel/data_parallel/flat_fsdp/wrapping.hpp"

#include <algorithm>

#include "base/numbers.hpp"

namespace tutti::flat_fsdp {
namespace {

class Wrapper {
 public:
  explicit Wrapper(const FlatFsdpOptions& options) : options_(options) {}

  Wrapping run(const Chunk& chunk) && {
    Open root = open();
    root.unit.has_backward = true;
    for (const LoweredLayer* layer : chunk.layers) {
      if (layer->module == nullptr || !layer->module->is_decoder) {
        add_layer(*layer, root.unit);
        continue;
      }
      Open own = open(layer->module->root);
      add_layer(*layer, own.unit);
      close(std::move(own));
    }
    close(std::move(root));
    return std::move(wrapping_);
  }

 private:
  struct Open {
    FlatParameter unit;
    std::size_t entry = 0;  ///< Its place among the events.
  };

  Open open() {
    wrapping_.events.push_back({Event::Kind::enter});
    return {.entry = wrapping_.events.size() - 1};
  }

  Open open(const Module& module) {
    Open opened = open();
    opened.unit.has_backward = module.has_backward;
    opened.unit.input_needs_gradient = module.input_needs_gradient;
    return opened;
  }

  void close(Open opened) {
    opened.unit.shard_elems = ceil_div(opened.unit.elems, options_.shards);
    wrapping_.events[opened.entry].index = wrapping_.units.size();
    wrapping_.events.push_back({.kind = Event::Kind::leave, .index = wrapping_.units.size()});
    wrapping_.units.push_back(std::move(opened.unit));
  }

  void append(FlatParameter& unit, const LocalParameter& local) const {
    constexpr Count alignment_bytes = 16;
    if (options_.use_orig_params) unit.elems = round_up(unit.elems, alignment_bytes / bytes_of(options_.dtype));
    unit.tensors.push_back({local.dtype, local.elems});
    unit.elems += local.elems;
    unit.dtype = local.dtype;
    unit.trained = unit.trained || local.trained();
  }

  bool stands_apart(const LocalParameter& local) const { return options_.wraps_trained_modules && local.trained(); }

  void add_layer(const LoweredLayer& layer, FlatParameter& outer) {
    std::vector<Event>& events = wrapping_.events;
    bool has_inner_units = false;
    for (const LocalParameter& local : layer.parameters) {
      has_inner_units = has_inner_units || stands_apart(local);
      if (!stands_apart(local)) append(outer, local);
    }
    events.push_back({has_inner_units ? Event::Kind::begin_ops : Event::Kind::layer, &layer});
    if (!has_inner_units) return;
    for (std::size_t op = 0; op < layer.ops.size(); ++op) {
      std::optional<Open> inner;
      if (layer.ops[op].leaf->trains()) inner = open(*layer.ops[op].leaf);
      events.push_back({Event::Kind::op, &layer, op});
      if (!inner) continue;
      for (const LocalParameter& local : layer.parameters) {
        if (local.op == op && local.trained()) append(inner->unit, local);
      }
      close(std::move(*inner));
    }
    events.push_back({Event::Kind::end_ops, &layer});
  }

  const FlatFsdpOptions& options_;
  Wrapping wrapping_;
};

}  // namespace

Wrapping wrap(const Chunk& chunk, const FlatFsdpOptions& options) { return Wrapper(options).run(chunk); }

}  // namespace tutti::flat_fsdp
