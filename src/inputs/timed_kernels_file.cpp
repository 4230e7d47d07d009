#include "inputs/timed_kernels_file.hpp"

#include "base/fail.hpp"
#include "cluster/timed_kernels.hpp"
#include "traces/workload_file.hpp"

namespace tutti {
namespace {

void read_timed_kernel(const Value& row, const std::string& where, TimedKernels& timed) {
  constexpr double most_us = 1e12;
  Value::Object shape = row.as_object(where);
  if (std::erase_if(shape, [](const Value::Member& member) { return member.first == "time_us"; }) != 1)
    fail("{}: needs one time_us", where);
  const Kernel kernel = read_kernel_value(shape, where);
  const double time_us = row.at("time_us").as_number(where + ".time_us");
  if (!(time_us > 0 && time_us <= most_us)) fail("{}.time_us {}: must be above 0 and at most 1e12", where, time_us);
  if (!can_be_timed(kernel)) fail("{}: a kernel of op {} is never timed", where, row.at("op").to_text());
  if (timed.seconds_of(kernel)) fail("{}: an earlier kernel has the same shape", where);
  timed.set(kernel, time_us / 1e6);
}

}  // namespace

Value timed_kernels_value(const Cluster& cluster) {
  Value::Array rows;
  for (const auto& [key, entry] : cluster.timed_kernels->all())
    rows.push_back(kernel_value(entry.kernel).set("time_us", entry.seconds * 1e6));
  return Value::object(
      {{"device", cluster.device.name}, {"timed_on", cluster.timed_kernels->device()}, {"kernels", std::move(rows)}});
}

void read_timed_kernels(const Value& section, std::string_view source, Cluster& cluster, Warnings& warnings) {
  const std::string where = fmt::format("{}: timed_kernels", source);
  const bool has_three_keys = section.as_object(where).size() == 3;
  for (const std::string_view key : {"device", "timed_on", "kernels"}) {
    if (!has_three_keys || section.find(key) == nullptr)
      fail("{}: must have the keys device, timed_on and kernels, and no others", where);
  }
  auto timed = std::make_shared<TimedKernels>(section.at("timed_on").as_string(where + ".timed_on"));
  for (const Value& row : section.at("kernels").as_array(where + ".kernels"))
    read_timed_kernel(row, fmt::format("{}.kernels[{}]", where, timed->all().size()), *timed);
  if (section.at("device").to_text() == cluster.device.name) {
    cluster.timed_kernels = std::move(timed);
  } else {
    warnings.add(fmt::format("{}: {}", source, timed->unused_on(cluster.device.name)));
  }
}

}  // namespace tutti
