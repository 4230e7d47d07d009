#pragma once

#include "frameworks/framework.hpp"
#include "parallel/data_parallel/zero/zero.hpp"

// Settings are named as in ds_config.json: the keys of "zero_optimization" bare, and others by their dotted path.

namespace tutti::deepspeed {

/// What --set states. Sizes count elements, and an empty one is "auto". An empty type is that of the job.
struct StatedSettings {
  std::optional<Count> reduce_bucket_size;
  bool reduce_scatter{};
  bool contiguous_gradients{};
  bool multi_rank_bucket_allreduce{};
  bool round_robin_gradients{};
  std::optional<Count> prefetch_bucket_size;
  Count max_live_parameters{};
  Count max_reuse_distance{};
  std::optional<Count> param_persistence_threshold;
  std::optional<Count> model_persistence_threshold;  ///< Empty for no limit.
  bool allgather_sequential{};
  Count sub_group_size{};
  bool zero_init{};
  bool memory_efficient_linear{};
  std::optional<DType> communication_data_type;
  std::optional<DType> seq_parallel_communication_data_type;
  double gradient_clipping{};
  std::optional<DType> grad_accum_dtype;
  bool bf16_check_grad_overflow{};
  bool torch_adam{};
  std::optional<OptimizerForm> client_form;  ///< Of the training script's own optimizer.
  Count hpz_partition_size{};
  bool pin_memory{};
};

StatedSettings read_settings(OptionReader& in);
inline const StatedSettings& stated_settings(const Job& job) {
  return std::any_cast<const StatedSettings&>(job.parsed_settings);
}

inline bool uses_hpz(const Job& job) {
  return job.layout.zero_stage == 3 && stated_settings(job).hpz_partition_size > 1;
}

/// Whether the name is modelled, passed over, warned of or refused, and not merely unknown.
bool knows_setting(std::string_view name);
/// Whether ds_config.json holds the key inside "zero_optimization". Nothing for a name that is not modelled.
std::optional<bool> belongs_to_zero_section(std::string_view name);
void normalize(Options& options, Warnings& warnings);
std::optional<Rejection> check(const Job& job);

/// With "auto" and the defaults filled in.
ZeroOptions settings_of(const Job& job);

}  // namespace tutti::deepspeed
