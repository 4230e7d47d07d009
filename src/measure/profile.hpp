#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "cluster/kernel.hpp"

namespace tutti {

class Device;

/// What a device takes for kernels run back to back, with nothing beside them. As in training, their operands are not
/// in its caches.
using DeviceProfile = std::vector<std::pair<Kernel, double>>;

struct ProfileOptions {
  std::vector<DType> dtypes;     ///< Of the GEMMs. Empty: fp32 on a CPU; bf16, fp16 and fp32 on a GPU.
  double kernel_seconds = 0.05;  ///< Spent on each kernel. Shapes stop growing when one run nears this.
  std::function<void(std::string_view)> progress = [](std::string_view) {};
};

/// GEMMs, square and skinny, from tiny to large; elementwise kernels, small to large; and
/// a kernel over no bytes, which is the launch time.
DeviceProfile profile_device(Device& device, const ProfileOptions& options = {});

/// The median seconds of each of the given kernels. `before_each` is told how many are done.
DeviceProfile time_kernels(Device& device, std::span<const Kernel> kernels, double kernel_seconds = 0.05,
                           const std::function<void(std::size_t)>& before_each = {});

}  // namespace tutti
