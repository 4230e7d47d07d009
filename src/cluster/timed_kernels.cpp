#include "cluster/timed_kernels.hpp"

#include <fmt/core.h>

namespace tutti {

KernelKey key_of(const Kernel& kernel) {
  KernelKey key{static_cast<double>(kernel.index())};
  const auto add = [&](std::string_view, auto field, auto...) { key.push_back(static_cast<double>(field)); };
  std::visit([&]<typename Shape>(const Shape& shape) { Shape::fields(shape, add); }, kernel);
  return key;
}

bool can_be_timed(const Kernel& kernel) {
  if (const auto* matmul = std::get_if<Matmul>(&kernel)) return matmul->flops() > 0;
  if (const auto* attention = std::get_if<Attention>(&kernel)) return attention->v_dim > 0;
  if (const auto* elementwise = std::get_if<ElementwiseKernel>(&kernel)) return elementwise->launches > 0;
  return std::holds_alternative<EmbeddingBag>(kernel);
}

Kernel with_library(Kernel kernel, AttentionLibrary usual) {
  auto* attention = std::get_if<Attention>(&kernel);
  if (attention != nullptr && attention->library == AttentionLibrary::unnamed) attention->library = usual;
  return kernel;
}

std::optional<double> TimedKernels::seconds_of(const Kernel& kernel) const {
  const auto found = entries_.find(key_of(kernel));
  return found == entries_.end() ? std::nullopt : std::optional(found->second.seconds);
}

std::string TimedKernels::unused_on(std::string_view other_device) const {
  return fmt::format("the cluster's kernels were timed on {}, so their times are not used for {}", device_,
                     other_device);
}

}  // namespace tutti
