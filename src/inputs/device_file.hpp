#pragma once

#include <optional>
#include <string_view>

#include "base/options.hpp"
#include "cluster/device_spec.hpp"
#include "tutti/base/value.hpp"

// Device files, and the key `device` of a cluster file. docs/devices.md describes both.

namespace tutti {

/// A preset's name, or the keys of a device file. Throws InputError, with `source` and the key, for a figure that is
/// missing or cannot be right.
DeviceSpec read_device(const Value& device, std::string_view source);

/// Every figure, as `read_device` takes them.
Value device_keys(const DeviceSpec& device);

/// The same as a file of its own.
Value device_document(const DeviceSpec& device);

/// The device that --device names: a preset or a device file. Nothing without the option.
std::optional<DeviceSpec> load_device(const Options& options);

}  // namespace tutti
