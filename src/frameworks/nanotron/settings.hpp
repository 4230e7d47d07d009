#pragma once

#include <span>

#include "base/warnings.hpp"
#include "frameworks/common/setting_rules.hpp"
#include "job/job.hpp"

namespace tutti::nanotron {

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

std::span<const OptionSpec> setting_specs();

/// For the keys of config.yaml that are not settings, by their last names.
std::span<const SettingRule> setting_rules();

/// Lets --set take any key of config.yaml, by its last name or its whole path.
void normalize(Options& options, Warnings& warnings);

/// Throws InputError for a bad value.
Settings read_settings(const Job& job);

}  // namespace tutti::nanotron
