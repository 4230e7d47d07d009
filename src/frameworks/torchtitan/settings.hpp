#pragma once

#include "frameworks/framework.hpp"
#include "modules/torchtitan.hpp"
#include "parallel/data_parallel/fsdp/fsdp.hpp"
#include "parallel/experts/dispatchers.hpp"

namespace tutti::torchtitan {

enum class Reshard : std::uint8_t { by_default, always, never };
/// The one part that is compiled.
enum class Compiled : std::uint8_t { model, loss };

/// In the order of OptimizerForm.
inline constexpr std::string_view optimizer_forms[] = {"fused", "foreach", "for-loop"};
inline constexpr Count usual_log_freq = 10;

/// What --set states, by torchtitan's names. A setting whose default depends on the job is empty unless given.
struct StatedSettings {
  bool chunked_loss{};
  Count loss_chunks{};
  std::optional<Count> local_batch_size;
  std::optional<Count> replicate_degree;
  Reshard reshard{};
  bool async_tensor_parallel{};
  bool disable_loss_parallel{};
  std::optional<op::ContextExchange> rotate_method;
  Count first_stage_less_layers{};
  Count last_stage_less_layers{};
  OptimizerForm optimizer_form{};
  double max_norm{};
  Count checkpointed_period{};  ///< Under full recomputation.
  std::optional<Compiled> compiled;
  bool float8_all_gather{};
  bool quantizes_experts{};
  bool force_load_balance{};
  double moe_imbalance{};
  Count moe_imbalance_seed{};
  Count log_freq{};
};

StatedSettings read_settings(OptionReader& in);
inline const StatedSettings& stated_settings(const Job& job) {
  return std::any_cast<const StatedSettings&>(job.parsed_settings);
}

/// Lets --set take a key by its last name too, and the keys that stand for tutti's options.
void normalize(Options& options, Warnings& warnings);

// Whether the values suit the layout is for `check` to say.
TorchtitanOptions module_options(const Job& job);
FsdpOptions fsdp_options(const Job& job);
/// The fsdp_reshard_after_forward that gives them.
inline std::string_view reshard_policy(const FsdpOptions& options) {
  return !options.reshard_layers ? "never" : options.reshard_last ? "always" : "default";
}
inline bool quantizes(const Job& job) { return job.uses_fp8() || job.precision == Precision::nvfp4; }
/// Of one round of the pipeline.
Count round_microbatches(const Job& job);
/// The decoder layers of each chunk.
std::vector<Count> chunk_layers(const Job& job);

std::optional<Rejection> check(const Job& job);

}  // namespace tutti::torchtitan
