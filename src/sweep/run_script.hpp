#pragma once

#include "results/sweep.hpp"
#include "sweep/settings.hpp"

namespace tutti::sweep {

/// `steps_s` is how long all its steps are predicted to take.
Allocation allocation_for(const Settings& settings, const Cluster& cluster, Count gpus, double steps_s);

struct ScriptFacts {
  std::string folder;  ///< The run's.
  std::string config;  ///< The name of the framework's file in it.
  const Job* job;      ///< Null in a network sweep.
  Allocation allocation;
};

/// job.slurm. Whatever the user gave reaches the command through quoted variables, so it stays text.
/// Throws InputError if the template does not suit the job, or names a variable that the script lacks.
std::string run_script(const Settings& settings, const Cluster& cluster, const ScriptFacts& facts, Warnings& warnings);

}  // namespace tutti::sweep
