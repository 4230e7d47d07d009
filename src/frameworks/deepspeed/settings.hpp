#pragma once

#include "frameworks/framework.hpp"

// Settings are named as in ds_config.json: the keys of "zero_optimization" bare, and others by their dotted path.

namespace tutti::deepspeed {

/// A job's settings, with "auto" and the defaults filled in. Sizes count elements.
struct Settings {
  Count reduce_bucket_size = 0;
  bool reduce_scatter = true;
  bool contiguous_gradients = true;
  DType communication_dtype = DType::bf16;
  DType accumulation_dtype = DType::bf16;
  bool checks_overflow = false;
  bool clips = true;
  bool fused_adam = true;

  // Stages 1 and 2.
  bool multi_rank_all_reduce = true;
  bool round_robin_gradients = false;

  // Stage 3.
  Count prefetch_bucket_size = 0;
  Count max_live_parameters = 0;
  Count max_reuse_distance = 0;
  Count param_persistence_threshold = 0;
  Count model_persistence_threshold = 0;
  Count sub_group_size = 0;
  bool sequential_gathers = false;
  bool zero_init = false;
  bool memory_efficient_linear = true;
};

std::span<const OptionSpec> setting_specs();
/// Whether the name is modelled, passed over, warned of or refused, and not merely unknown.
bool knows_setting(std::string_view name);
/// Whether ds_config.json holds the key inside "zero_optimization". Nothing for a name that is not modelled.
std::optional<bool> belongs_to_zero_section(std::string_view name);
void normalize(Options& options, Warnings& warnings);
std::optional<Rejection> check(const Job& job);

/// Throws InputError for a bad value.
Settings settings_of(const Job& job);

}  // namespace tutti::deepspeed
