#pragma once

#include <variant>

#include "api/context.hpp"
#include "api/export.hpp"
#include "api/option_groups.hpp"
#include "results/inspection.hpp"

namespace tutti::api {

struct InspectRequest {
  InspectedFile file;
  std::optional<InspectedFile> against;
  Given<double> threshold;  ///< A fraction.
  std::optional<Cluster> cluster;
  Export to;
};

const OptionGroups& inspect_options();
InspectRequest read_inspect(const Options& given, Warnings& warnings);

std::variant<InspectResult, Exported> inspect(InspectRequest request, Context& context);

}  // namespace tutti::api
