#pragma once

#include "api/context.hpp"
#include "device/device.hpp"
#include "results/calibration.hpp"
#include "workload/workload.hpp"

namespace tutti::api {

/// This machine's CPU if the cluster's device is one, and otherwise its first GPU.
std::unique_ptr<Device> open_device_of(const Cluster& cluster);

/// Throws InputError if this machine's GPU is known to be another than the cluster's.
void require_own_device(const Cluster& cluster);

/// Times each kernel shape of the workload's step on this machine, and adds it to the cluster's timed kernels. What
/// tutti's device lacks is timed by the program `python`, or else left to the formulas with a warning.
TimedJob time_job_kernels(const Workload& workload, const std::string& python, Cluster& cluster, Context& context);

}  // namespace tutti::api
