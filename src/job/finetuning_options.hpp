#pragma once

#include "base/option_reader.hpp"
#include "model/finetuning.hpp"

namespace tutti {

/// What --storage-dtype says: a plain type, or how the frozen matrices are quantised.
struct StorageOption {
  Given<DType> dtype;
  Quantization quantization = Quantization::none;
};

StorageOption read_storage_option(OptionReader& in);

Finetuning read_finetuning(OptionReader& in, Quantization quantization);

/// Adds the options that differ from the defaults, but for --storage-dtype.
void add_finetuning_options(const Finetuning& finetuning, Options& options);

/// As --lora-targets and --trainable take them.
std::string spelled(const Lora& lora);
std::string spelled(const TrainedParts& parts);

}  // namespace tutti
