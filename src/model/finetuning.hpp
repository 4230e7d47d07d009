#pragma once

#include <string>
#include <vector>

#include "tutti/base/dtype.hpp"

namespace tutti {

/// Frozen matrices in four bits: bitsandbytes' NormalFloat, or GPTQ's and AWQ's integers.
enum class Quantization : std::uint8_t { none, nf4, int4 };

struct Lora {
  Count rank = 0;                    ///< 0 for none.
  std::vector<std::string> targets;  ///< Names of linears. Empty for all of the decoder layers'.
  double dropout = 0;
};

/// The parts of a model that are trained in full while the rest is frozen.
struct TrainedParts {
  bool embedding = false;
  bool head = false;
  Count first_layers = 0;
  Count last_layers = 0;

  bool operator==(const TrainedParts&) const = default;
};

/// Which weights are trained, and how the others are kept. By default all are trained.
struct Finetuning {
  Lora lora;
  TrainedParts trainable;
  Quantization quantization = Quantization::none;
  bool double_quant = true;  ///< NormalFloat's scales are themselves quantised.

  bool has_adapters() const { return lora.rank > 0; }
  bool names_parts() const { return trainable != TrainedParts{}; }
  bool freezes() const { return has_adapters() || names_parts(); }
};

}  // namespace tutti
