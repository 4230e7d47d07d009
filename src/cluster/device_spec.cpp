#include "cluster/device_spec.hpp"

#include <algorithm>
#include <vector>

#include "base/text.hpp"

namespace tutti {
namespace {

// FlashAttention-2 needs Ampere or AMD's port, FlashAttention-3 Hopper, and cuDNN's fused attention Ampere.
constexpr auto family_traits = std::to_array<DeviceFamily>({
    {.name = "volta", .lineage = "volta", .relative = "a100-sxm-80gb", .flash2 = false},
    {.name = "ampere", .lineage = "ampere", .relative = "a100-sxm-80gb", .cudnn = true},
    {.name = "ada", .lineage = "ada", .relative = "l40s", .cudnn = true},
    {.name = "hopper", .lineage = "hopper", .relative = "h100-sxm-80gb", .flash3 = true, .cudnn = true},
    {.name = "blackwell", .lineage = "blackwell", .relative = "b200", .cudnn = true, .mxfp8 = true, .nvfp4 = true},
    {.name = "cdna3", .lineage = "cdna", .relative = "mi300x"},
    {.name = "cdna4", .lineage = "cdna", .relative = "mi355x", .mxfp8 = true},
    {.name = "cpu", .lineage = "cpu", .flash2 = false},
});

struct DeviceFiles {
  std::vector<DeviceSpec> specs;
  std::vector<std::string_view> texts;

  DeviceFiles(std::initializer_list<std::pair<DeviceSpec, std::string_view>> files) {
    for (const auto& [spec, text] : files) {
      specs.push_back(spec);
      texts.push_back(text);
    }
  }
};

const DeviceFiles& device_files() {
  static const DeviceFiles files{
#include "device_files.inc"
  };
  return files;
}

}  // namespace

std::optional<GpuLink> find_gpu_link(std::string_view name) {
  const auto* found = std::ranges::find(gpu_link_names, name);
  if (found == gpu_link_names.end()) return std::nullopt;
  return static_cast<GpuLink>(found - gpu_link_names.begin());
}

std::span<const DeviceFamily> device_families() { return family_traits; }

const DeviceFamily& family_of(const DeviceSpec& device) {
  return *std::ranges::find(family_traits, device.family, &DeviceFamily::name);
}

std::span<const DeviceSpec> device_presets() { return device_files().specs; }

const DeviceSpec* find_device_preset(std::string_view name) {
  const std::string key = lower(name);
  for (const DeviceSpec& device : device_presets()) {
    if (device.name == key || device.alias == key) return &device;
  }
  return nullptr;
}

const DeviceSpec* recognise_device(std::string_view driver_name) {
  const std::string name = replace_all(lower(driver_name), "-", " ");
  const std::vector<std::string_view> words = split_words(name);
  const auto has = [&](std::string_view word) { return std::ranges::count(words, word) > 0; };
  if (has("pcie")) {
    return has("h100")                  ? find_device_preset("h100-pcie")
           : has("a100") && has("80gb") ? find_device_preset("a100-pcie")
                                        : nullptr;
  }
  if (has("nvl") || has("laptop") || (has("v100") && !has("32gb"))) return nullptr;
  if (has("a100") && has("40gb")) return find_device_preset("a100-40gb");
  // "H20-3e" and "RTX 4090 D" are other devices.
  if (has("3e") || has("d")) return nullptr;
  for (const DeviceSpec& device : device_presets()) {
    if (has(device.alias)) return &device;
  }
  return nullptr;
}

bool is_preset(const DeviceSpec& device) {
  const DeviceSpec* preset = find_device_preset(device.name);
  return preset != nullptr && *preset == device;
}

std::string_view file_of_preset(const DeviceSpec& preset) {
  const DeviceFiles& files = device_files();
  return files.texts.at(std::ranges::find(files.specs, preset) - files.specs.begin());
}

}  // namespace tutti
