#include <vector>

#include "frameworks/framework.hpp"

namespace tutti {

std::span<const Framework* const> all_frameworks() {
  static const std::vector<const Framework*> frameworks{
      &megatron_framework(),

      &deepspeed_framework(),

      &fsdp2_framework(),

      &fsdp1_framework(),

      &ddp_framework(),

      &nanotron_framework(),

      &torchtitan_framework(),
  };
  return frameworks;
}

std::span<const Framework* const> named_frameworks() {
  static const std::vector<const Framework*> frameworks = [] {
    std::vector<const Framework*> all(all_frameworks().begin(), all_frameworks().end());
    all.push_back(&vllm_framework());
    return all;
  }();
  return frameworks;
}

}  // namespace tutti
