#pragma once

#include "base/warnings.hpp"
#include "predict/predict.hpp"

namespace tutti {

/// What the user should know of how the predicted job meets the cluster.
void warn_of_cluster(const Prediction& prediction, const Cluster& cluster, Warnings& warnings);

}  // namespace tutti
