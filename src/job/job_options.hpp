#pragma once

#include <span>

#include "base/option_reader.hpp"
#include "job/job.hpp"
#include "job/serving_options.hpp"

namespace tutti {

/// A job as the user states it, apart from its model and cluster. What is absent is derived, or left to a search.
struct JobOptions {
  std::string framework;  ///< Empty for the default.
  Given<Count> gpus;
  Count seq_len = 0;
  Given<Count> micro_batch;
  Given<Count> global_batch;
  Given<Count> micro_batches;
  Given<Count> dp;
  Given<Count> tp;
  Given<Count> pp;
  Given<Count> vpp;
  Given<Count> cp;
  Given<Count> ep;
  Given<Count> etp;
  Given<std::vector<Count>> stage_layers;  ///< Empty for the framework's even split.
  bool best_split = false;
  Given<ScheduleKind> schedule;
  std::shared_ptr<const ActionTable> actions;  ///< Of a listed schedule.
  Given<bool> sequence_parallel;
  Given<Count> zero_stage;
  Given<Count> shard_group;
  Given<Offload> offload;
  Given<Recompute> recompute;
  bool flash_attention = true;
  Given<std::size_t> attention_kernel;  ///< Among `attention_library_names`.
  bool fused_kernels = true;
  Given<bool> overlap;
  Given<DispatcherKind> dispatcher;
  Given<bool> ep_overlap;
  bool cuda_graphs = false;
  Precision precision = Precision::bf16;
  Given<DType> storage_dtype;
  Finetuning finetuning;
  OptimizerKind optimizer = OptimizerKind::adam;
  bool fused_loss = false;
  ServingOptions serving;
  Options settings;  ///< These two as in Job.
  std::any parsed_settings;
};

/// Whether the value of --schedule is neither a name nor a list of actions, and so a file of them.
bool names_schedule_file(std::string_view value);

/// Leaves `parsed_settings` to the framework.
JobOptions read_job_options(OptionReader& in);
inline std::span<const OptionSpec> job_option_specs() { return specs_of<read_job_options>(); }

/// What a framework does when the job does not say.
struct JobDefaults {
  int zero_stage = 0;
  bool overlap = false;
  bool fp32_weights = false;               ///< Without LoRA, weights are stored as fp32 whatever type is computed in.
  int least_overlapped_stage = 0;          ///< Under a lower ZeRO stage, overlap is off unless it is asked for.
  std::optional<int> pipeline_zero_stage;  ///< If it is another with a pipeline.
  bool sequence_parallel = false;
  bool fp32_frozen_weights = false;  ///< With LoRA too.
  bool whole_experts = false;        ///< With ep, etp is 1.
};

/// Takes the "set" entries out of the options, and gives them by their own names, each with an origin. Of entries with
/// one name, the last counts.
Options take_settings(Options& options);
/// Adds a "set" entry.
void add_setting(Options& options, const Options::Entry& setting);

/// Derives what the options leave out. Whether the degrees suit the job is for `check_layout` to say.
Job derive_job(const JobOptions& options, Model model, const JobDefaults& defaults);

/// The options, without the model's, from which the same job is made again.
Options options_of(const Job& job);

/// Options as the words of a command line. `specs` tells which are switches.
std::vector<std::string> command_words(const Options& options, std::span<const OptionSpec> specs);

}  // namespace tutti
