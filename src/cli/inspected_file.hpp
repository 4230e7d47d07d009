#pragma once

#include <optional>
#include <span>

#include "job/job.hpp"
#include "report/inspect/inspection.hpp"

namespace tutti {

/// Whatever a file, a folder or the files of several ranks turned out to hold.
struct InspectedFile {
  std::string source;
  std::string kind;    ///< workload, benchmark, job, model, cluster, compute-times or result.
  std::string format;  ///< Such as aicb or hugging-face.
  std::string description;

  std::optional<Trace> trace;
  std::optional<Workload> workload;
  std::optional<Job> job;
  std::string lack;      ///< Why a trace or a job's file gives no workload.
  Warnings assumptions;  ///< That made a workload of the trace.
  std::vector<BenchmarkRun> runs;
  std::optional<Model> model;
  std::optional<AiobTimes> compute_times;
  Value settings;  ///< Of a job, a cluster or a result.
};

/// The model of --model, where no file is given.
InspectedFile inspected_named_model(const Options& options, Warnings& warnings);

/// Throws InputError if the file is of no known kind, or malformed.
InspectedFile read_inspected(std::span<const std::string> paths, const Options& options, Warnings& warnings);

}  // namespace tutti
