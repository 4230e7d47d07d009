#pragma once

#include "parallel/pipeline/stages.hpp"

namespace tutti::zero {

/// One thing that a hook on a module or on a parameter sees, or the work between two such.
struct Visit {
  enum class Kind : std::uint8_t {
    enter,
    leave,     ///< Only of modules with parameters.
    gradient,  ///< That of parameter `first` is ready.
    compute,
    begin_recomputation,
    end_recomputation,
    leave_recomputing_module,  ///< Backward leaves the module within which it recomputed the layer.
    layer_end,
  };

  Kind kind = Kind::enter;
  std::size_t first = 0;  ///< The module's own parameters, as places in Chunk::parameters().
  std::size_t count = 0;
  BlockId block = no_block;
  bool is_leaf = false;  ///< It stands for its children too, which get no hooks.
  /// On entering: the parameters of the module and of all below it. The two around the whole model claim all.
  std::size_t inner_first = 0;
  std::size_t inner_count = 0;
};

/// One micro-batch's passes through a chunk, module by module. Recomputation is part of backward.
struct ModuleWalk {
  std::vector<Visit> forward;
  std::vector<Visit> backward;
};

/// With `linear_is_one_function`, a linear gives its weight's gradient before its bias's.
ModuleWalk walk_modules(const Chunk& chunk, bool linear_is_one_function);

}  // namespace tutti::zero
