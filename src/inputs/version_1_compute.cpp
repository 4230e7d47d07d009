#include "inputs/version_1_compute.hpp"

#include "base/fail.hpp"
#include "inputs/device_file.hpp"

namespace tutti {

void migrate_compute_constants(const Value& constants, std::string_view source, Cluster& cluster, Warnings&) {
  Value device = device_keys(cluster.device);
  for (const auto& [section, values] : constants.as_object(fmt::format("{}: constants", source))) {
    if (section == "nvlink" || section == "network") continue;
    for (const auto& [name, value] : values.as_object(fmt::format("{}: constants.{}", source, section))) {
      if (section == "device" && device.find(name) != nullptr) {
        device.set(name, value);
        continue;
      }
      const Constant& constant = constant_named(fmt::format("{}.{}", section, name));
      constant.in(cluster.constants) = value.as_number(constant.key());
    }
  }
  cluster.device = read_device(device, fmt::format("{}: constants.device", source));
}

}  // namespace tutti
