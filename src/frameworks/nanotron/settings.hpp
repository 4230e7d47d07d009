#pragma once

#include <span>

#include "base/option_reader.hpp"
#include "base/warnings.hpp"
#include "frameworks/common/setting_rules.hpp"
#include "job/job.hpp"

namespace tutti::nanotron {

/// What --set states.
struct StatedSettings {
  bool version_0_5{};
  bool all_forward_all_backward{};
  bool tp_recompute_allgather{};
  bool accumulate_grad_in_fp32{};
  std::optional<bool> torch_adam_is_fused;  ///< Empty to follow --kernels.
  std::optional<double> clip_grad;          ///< Empty for null.
  double ddp_bucket_cap_mb{};
  Count make_vocab_size_divisible_by{};
  Count iteration_step_info_interval{};
};

StatedSettings read_settings(OptionReader& in);
inline const StatedSettings& stated_settings(const Job& job) {
  return std::any_cast<const StatedSettings&>(job.parsed_settings);
}

/// nanotron's own options, with those that the job leaves out filled in.
struct Settings {
  bool version_0_5 = false;
  bool all_forward_all_backward = false;
  bool async_tp = false;
  bool regather_inputs = true;
  bool accumulates_in_fp32 = true;
  bool fused_adam = true;
  bool clips_gradients = true;
  bool logs_every_step = true;
  Count bucket_bytes = 0;
  Count padded_vocab = 0;

  bool operator==(const Settings&) const = default;
};

/// For the keys of config.yaml that are not settings, by their last names.
std::span<const SettingRule> setting_rules();

/// Lets --set take any key of config.yaml, by its last name or its whole path.
void normalize(Options& options, Warnings& warnings);

Settings settings_of(const Job& job);

}  // namespace tutti::nanotron
