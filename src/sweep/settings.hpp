#pragma once

#include <span>
#include <string>

#include "base/options.hpp"
#include "base/warnings.hpp"
#include "cluster/cluster.hpp"

namespace tutti::sweep {

inline constexpr Count default_steps = 20;
inline constexpr Count default_warmups = 5;

/// What all runs of a sweep share: its sweep.json.
struct Settings {
  std::string title;
  Options search;                 ///< The model's shape and what the planner holds fixed. Empty in a network sweep.
  Options launch;                 ///< Those of `command_option_specs` and `slurm_option_specs`, and "bench".
  std::string command;            ///< The user's own template. Empty for a ready one.
  Count top = 0;                  ///< As first asked for.
  bool line_rate_stated = false;  ///< By --network-gbps, which calibration then keeps.

  bool of_network() const { return launch.has("bench"); }
};

std::span<const OptionSpec> command_option_specs();
std::span<const OptionSpec> slurm_option_specs();
/// Those of `slurm_option_specs` that become flags of sbatch.
std::span<const OptionSpec> sbatch_option_specs();

/// Throws InputError for a value that sbatch would misread, or for a flag that the sweep must set itself.
std::vector<std::string> sbatch_flags(const Options& options);

/// Fills in `launch` and `command`. Throws InputError for a bad value, and for one that holds a secret.
Settings read_launch_settings(const Options& given);

/// Throws InputError if the folder is not a sweep.
Settings load_settings(const std::string& sweep);
void save_settings(const std::string& sweep, const Settings& settings);
bool is_sweep(const std::string& folder);

/// The first flag in which they differ; empty if none does.
std::string first_difference(const Settings& a, const Settings& b);

/// The cluster that the sweep was first planned for.
inline std::string cluster_path(const std::string& sweep) { return sweep + "/cluster.yaml"; }
Cluster load_sweep_cluster(const std::string& sweep, Warnings& warnings);

}  // namespace tutti::sweep
