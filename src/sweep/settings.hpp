#pragma once

#include <string>

#include "base/option_reader.hpp"
#include "base/warnings.hpp"
#include "cluster/cluster.hpp"

namespace tutti::sweep {

/// What a run executes.
struct CommandOptions {
  std::optional<std::string> template_name;  ///< Of a ready one.
  std::string text;                          ///< The user's own template. Empty for a ready one.
  Given<std::string> program;
  std::vector<std::string> args;
  std::string workdir;
  Count steps = 20;
  Count warmups = 5;
};

struct SbatchOptions {
  std::vector<std::string> flags;  ///< As sbatch takes them, with the time limit.
  std::optional<Count> time_limit_s;
};

struct SlurmOptions {
  SbatchOptions sbatch;
  std::vector<std::string> modules;
  std::optional<std::string> container;
  std::vector<std::string> mounts;
};

/// What all runs of a sweep share: its sweep.json.
struct Settings {
  std::string title;
  Options search;  ///< The model's shape and what the planner holds fixed. Empty in a network sweep.
  Options launch;  ///< The next three as they are spelled, to be stored and compared.
  CommandOptions command;
  SlurmOptions slurm;
  std::optional<std::string> bench;  ///< The operations of a network sweep.
  Count top = 0;                     ///< As first asked for.
  bool line_rate_stated = false;     ///< By --network-gbps, which calibration then keeps.

  bool of_network() const { return bench.has_value(); }
  bool any_framework() const { return search.text("framework") == "all"; }
  bool batch_searched() const { return search.has("batch_tokens"); }
};

/// Reads the file that --template may name.
CommandOptions read_command_options(OptionReader& in);
/// Refuses a value that sbatch would misread, and a flag that the sweep must set itself.
SbatchOptions read_sbatch_options(OptionReader& in);
SlurmOptions read_slurm_options(OptionReader& in);
std::optional<std::string> read_bench_ops(OptionReader& in);

/// Fills in `launch` and what it spells, for a new sweep. A value that holds a secret throws InputError at once, since
/// the other messages might repeat it.
void read_launch_settings(OptionReader& in, Settings& settings);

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
