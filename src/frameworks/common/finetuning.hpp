#pragma once

#include "base/warnings.hpp"
#include "lowering/lowering.hpp"
#include "modules/freezing.hpp"

namespace tutti {

/// Applies what the job asks of any code base's tree: FP8, the fused loss, frozen weights and adapters. `freezing`
/// holds the choices that the job itself does not make.
void rewrite_tree(const Job& job, Implementation& implementation, FreezingOptions freezing = {});

/// LoRA must find a linear to adapt.
std::optional<Rejection> check_targets(const Job& job, const Implementation& implementation);

void warn_of_finetuning(const Job& job, const Implementation& implementation, Warnings& warnings);

}  // namespace tutti
