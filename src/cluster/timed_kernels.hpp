#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cluster/kernel.hpp"

namespace tutti {

/// Equal for two kernels only if their kind and all their fields are.
using KernelKey = std::vector<double>;
KernelKey key_of(const Kernel& kernel);

/// GEMMs, attention, look-ups and elementwise kernels. No plain kernel stands for an optimizer's, or for an indexer's.
bool can_be_timed(const Kernel& kernel);

/// Attention that names no library is given the framework's `usual` one, so that one's time never stands for another's.
Kernel with_library(Kernel kernel, AttentionLibrary usual);

/// Kernels that were timed on one device. A time holds for exactly its shape.
class TimedKernels {
 public:
  struct Entry {
    Kernel kernel;
    double seconds = 0;
  };

  explicit TimedKernels(std::string device) : device_(std::move(device)) {}

  /// As its driver names it: "NVIDIA H100 80GB HBM3".
  const std::string& device() const { return device_; }
  const std::map<KernelKey, Entry>& all() const { return entries_; }
  std::optional<double> seconds_of(const Kernel& kernel) const;

  /// Replaces an earlier time.
  void set(const Kernel& kernel, double seconds) { entries_[key_of(kernel)] = {kernel, seconds}; }

  /// The warning for a cluster that drops these times.
  std::string unused_on(std::string_view other_device) const;

 private:
  std::string device_;
  std::map<KernelKey, Entry> entries_;
};

}  // namespace tutti
