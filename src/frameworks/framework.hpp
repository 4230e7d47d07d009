#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/warnings.hpp"
#include "job/job_options.hpp"
#include "workload/workload.hpp"

namespace tutti {

struct LayerRules;

/// What `plan` may vary under a framework. A job that asks for more than this is refused.
struct Abilities {
  bool tp = false;
  bool pp = false;
  bool vpp = false;
  bool cp = false;
  bool ep = false;
  bool sequence_parallel = false;
  bool own_split = false;  ///< The user may choose the layers of each stage.
  bool fp8 = false;
  bool shares_kv_heads = false;  ///< tp may be a multiple of the key/value heads, so that ranks share each.
  std::vector<int> zero_stages{0};
  std::vector<Recompute> recomputes{Recompute::none, Recompute::full};
};

/// A setting that only details one of tutti's options, and so goes when that option is replaced or searched.
struct Refinement {
  std::string_view setting;
  std::string_view option;
};

/// The rules of one training framework.
struct Framework {
  std::string_view name;
  JobDefaults defaults;
  Abilities abilities;
  std::span<const OptionSpec> settings;  ///< The names that --set takes and tutti models.

  /// Rewrites the options before the job is read from them: other spellings of settings, settings that stand for an
  /// option, settings without bearing. Those left in "set" must be in `settings`. May be null.
  void (*normalize)(Options& options, Warnings& warnings) = nullptr;
  /// The framework's own limits, beyond `check_layout` and `abilities`. May be null.
  std::optional<Rejection> (*check)(const Job& job) = nullptr;
  /// For a job that passed the checks. Leaves Workload::framework and Workload::facts to the caller.
  Workload (*generate)(const Job& job, Warnings& warnings) = nullptr;
  /// The rules that `generate` gives its Transformer, from which `plan` takes bounds and balances stages. They must not
  /// depend on dp, pp, vpp or the ZeRO stage. May be null without pipelines.
  LayerRules (*layer_rules)(const Job& job) = nullptr;
  std::vector<Refinement> refinements;
};

// Each is defined in the folder of its name.
const Framework& megatron_framework();
const Framework& deepspeed_framework();
const Framework& fsdp2_framework();
const Framework& ddp_framework();
const Framework& nanotron_framework();

std::span<const Framework* const> all_frameworks();
/// Throws InputError for an unknown name.
const Framework& framework_named(std::string_view name);

inline constexpr std::string_view default_framework = "megatron";
/// That of --framework, or else the default. Throws InputError for an unknown name.
inline const Framework& framework_of(const Options& options) {
  return framework_named(options.text("framework").value_or(default_framework));
}

/// Whether one of the job's settings refines the option.
bool refines(const Job& job, std::string_view option);
/// Erases the option, and the "set" entries that refine it under any framework.
void erase_with_refinements(Options& options, std::string_view option);

/// Every rule that the job must meet under its framework.
std::optional<Rejection> check_job(const Job& job);

/// Reads a job without checking its layout, for a search that goes on to vary it.
Job draft_job(Options options, Model model, Warnings& warnings);
/// Reads a job, and throws InputError if `check_job` rejects it.
Job make_job(Options options, Model model, Warnings& warnings);

/// For a job that `check_job` accepts.
Workload make_workload(const Job& job, Warnings& warnings);

}  // namespace tutti
