#pragma once

#include <variant>

#include "api/context.hpp"
#include "api/option_groups.hpp"
#include "cluster/device_spec.hpp"
#include "results/presets.hpp"

namespace tutti::api {

struct PresetsRequest {
  std::string_view kind;               ///< Empty for all.
  const DeviceSpec* device = nullptr;  ///< To print as a file, in place of the lists.
};

using PresetsOutcome = std::variant<std::vector<PresetList>, DeviceFile>;

const OptionGroups& presets_options();
PresetsRequest read_presets(const Options& given, Warnings& warnings);

PresetsOutcome presets(const PresetsRequest& request, Context& context);

}  // namespace tutti::api
