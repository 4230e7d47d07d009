#pragma once

#include "base/warnings.hpp"
#include "job/job.hpp"
#include "predict/predict.hpp"

namespace tutti {

/// If the job's GEMMs are in a block-scaled type that the device lacks, though it has another of that width.
std::optional<Rejection> check_precision(const Job& job, const DeviceSpec& device);

/// What the user should know of how the predicted job meets the cluster.
void warn_of_cluster(const Prediction& prediction, const Cluster& cluster, Warnings& warnings);

}  // namespace tutti
