#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "tutti/base/dtype.hpp"

namespace tutti {

/// What a script asks of its scheduler.
struct Allocation {
  std::optional<Count> nodes;
  std::optional<Count> tasks;  ///< In all. Under PBS, the lines of its node file.
  std::optional<Count> tasks_per_node;
  std::optional<Count> gpus_per_node;
};

/// By the script's #SBATCH or #PBS lines.
Allocation allocation_of(std::string_view script);

/// By the words of sbatch or srun, and otherwise by the allocation within which they run.
Allocation slurm_allocation(std::span<const std::string> words, const Allocation& within = {});

/// Nothing if either is missing, or the product is no number of ranks.
std::optional<Count> ranks_product(std::optional<Count> left, std::optional<Count> right);

}  // namespace tutti
