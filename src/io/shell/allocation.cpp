#include "io/shell/allocation.hpp"

#include "base/text.hpp"
#include "io/limits.hpp"
#include "io/shell/sbatch.hpp"

namespace tutti {
namespace {

/// Takes 8, h100:8 and gpu:h100:8.
std::optional<Count> last_count(std::string_view text) {
  return ranks_product(parse_count(split(text, ':').back()), 1);
}

/// Of -l select=4:ngpus=8:mpiprocs=8, or Torque's -l nodes=4:ppn=8:gpus=8, or ABCI's -l rt_F=4 for Grid Engine.
Allocation pbs_allocation(std::string_view script) {
  Allocation asked;
  for (const std::string_view line : split(script, '\n')) {
    if (!(line.starts_with("#PBS") || line.starts_with("#$ ")) || !contains(line, "-l")) continue;
    const std::string resources(text_before(text_after(line, "-l"), "#"));
    if (contains(resources, "+")) return {};  // Nodes of several kinds.
    const std::string spaced = replace_all(replace_all(resources, ":", " "), ",", " ");
    for (const std::string_view resource : split_words(spaced)) {
      const std::string_view name = text_before(resource, "=");
      const std::optional<Count> count = last_count(text_after(resource, "="));
      if (name == "select" || name == "nodes" || name.starts_with("rt_")) asked.nodes = count;
      if (name == "mpiprocs" || name == "ppn") asked.tasks_per_node = count;
      if (name == "ngpus" || name == "gpus") asked.gpus_per_node = count;
    }
  }
  asked.tasks = ranks_product(asked.nodes, asked.tasks_per_node.value_or(1));
  return asked;
}

}  // namespace

std::optional<Count> ranks_product(std::optional<Count> left, std::optional<Count> right) {
  const auto is_sound = [](std::optional<Count> count) { return count > 0 && count <= limits::ranks; };
  return is_sound(left) && is_sound(right) && is_sound(*left * *right) ? std::optional(*left * *right) : std::nullopt;
}

Allocation slurm_allocation(std::span<const std::string> words, const Allocation& within) {
  const auto count_of = [&](std::string_view name, std::string_view letter, std::optional<Count> otherwise) {
    const auto value = sbatch_value(words, name, letter);
    return value ? last_count(*value) : otherwise;
  };
  const auto states = [&](std::string_view name, std::string_view letter = {}) {
    return sbatch_value(words, name, letter).has_value();
  };
  Allocation asked{
      .nodes = count_of("--nodes", "-N", within.nodes),
      .tasks_per_node = count_of("--ntasks-per-node", "", count_of("--tasks-per-node", "", within.tasks_per_node)),
      .gpus_per_node = count_of("--gpus-per-node", "", within.gpus_per_node)};
  const std::string resources = sbatch_value(words, "--gres").value_or("");
  for (const std::string_view resource : split(resources, ',')) {
    if (resource.starts_with("gpu:")) asked.gpus_per_node = last_count(resource);
  }
  const bool states_per_node = states("--ntasks-per-node") || states("--tasks-per-node");
  const auto by_nodes =
      ranks_product(asked.nodes, states_per_node ? asked.tasks_per_node : asked.tasks_per_node.value_or(1));
  asked.tasks = count_of("--ntasks", "-n", states_per_node || states("--nodes", "-N") ? by_nodes : within.tasks);
  return asked;
}

Allocation allocation_of(std::string_view script) {
  const std::vector<std::string> words = sbatch_words(script);
  return words.empty() ? pbs_allocation(script) : slurm_allocation(words);
}

}  // namespace tutti
