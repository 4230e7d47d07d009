#pragma once

#include "api/context.hpp"
#include "api/option_groups.hpp"
#include "results/presets.hpp"

namespace tutti::api {

struct PresetsRequest {
  std::string_view kind;  ///< Empty for all.
};

const OptionGroups& presets_options();
PresetsRequest read_presets(const Options& given, Warnings& warnings);

std::vector<PresetList> presets(const PresetsRequest& request, Context& context);

}  // namespace tutti::api
