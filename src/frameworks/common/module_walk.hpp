#pragma once

#include <functional>
#include <vector>

#include "base/warnings.hpp"
#include "frameworks/common/module_tree.hpp"
#include "frameworks/common/shared_blocks.hpp"
#include "job/job.hpp"

namespace tutti {

struct ModelParameter {
  Count elems = 0;
  Count dimensions = 1;
};

/// One thing that a hook on a module or on a parameter sees, or the work between two such.
struct Visit {
  enum class Kind : std::uint8_t {
    enter,
    leave,     ///< Only of modules with parameters.
    gradient,  ///< That of parameter `first` is ready.
    compute,
    section_end,
  };

  Kind kind = Kind::enter;
  std::size_t first = 0;  ///< The module's parameters, as positions in ModuleWalk::parameters.
  std::size_t count = 0;
  BlockId block = no_block;
  bool is_leaf = false;
  /// On entering: the parameters of the module and of all below it. The two around the whole model claim all.
  std::size_t inner_first = 0;
  std::size_t inner_count = 0;
};

/// One micro-batch of a whole model on one GPU, module by module. Recomputation is part of backward.
struct ModuleWalk {
  std::vector<ModelParameter> parameters;  ///< In the order of registration.
  std::vector<Visit> forward;
  std::vector<Visit> backward;
  BlockId plain_forward = no_block;  ///< The forward pass with nothing between its modules.
  Count workspace_bytes = 0;         ///< For the framework to take at set-up.

  Count total_elems() const;
  /// The parameters in the order in which their gradients become ready.
  std::vector<std::size_t> gradient_order() const;
};

/// Writes the model's compute into the workload, and warns if no recording confirms the order of its modules.
ModuleWalk walk_modules(Workload& workload, const Job& job, GradientOrder order, Warnings& warnings);

/// Writes the backward pass, with what `on_gradient` adds whenever a parameter's gradient is ready.
void write_backward(const ModuleWalk& walk, SharedBlocks& blocks, const std::function<void(std::size_t)>& on_gradient);

}  // namespace tutti
