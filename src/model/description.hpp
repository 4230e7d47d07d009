#pragma once

#include <optional>
#include <string>

#include "model/model.hpp"

namespace tutti {

/// "32 layers", or "36 linear attention + 12 attention layers" where they are not all plain attention and an MLP or
/// experts. Models of the shorthand always get the first form.
std::string layers_text(const Model& model);

/// "2 of 8 experts", or nothing for a dense model.
std::string experts_text(const Model& model);

/// The first thing of `model` that `other` lacks or has otherwise, in the words of a job file: "mamba blocks", or
/// "attention_chunk=8192 in the attention of layer 0". Names and module layouts are not compared.
std::optional<std::string> first_lost_feature(const Model& model, const Model& other);

}  // namespace tutti
