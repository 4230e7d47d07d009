#include "workload/offload.hpp"

#include <algorithm>

namespace tutti {
namespace {

bool involves_host_memory(const Op& op) {
  const auto* kernel = std::get_if<Kernel>(&op.action);
  return kernel != nullptr ? std::holds_alternative<HostKernel>(*kernel) : std::holds_alternative<Copy>(op.action);
}

}  // namespace

bool offloads(const Workload& workload) {
  return std::ranges::any_of(workload.blocks,
                             [](const Block& block) { return std::ranges::any_of(block.ops, involves_host_memory); });
}

Workload without_offload(Workload workload) {
  for (Block& block : workload.blocks) std::erase_if(block.ops, involves_host_memory);
  return workload;
}

}  // namespace tutti
