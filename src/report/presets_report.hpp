#pragma once

#include "report/report.hpp"
#include "results/presets.hpp"

namespace tutti {

Report report_of(const std::vector<PresetList>& lists);
Report report_of(DeviceFile file);

}  // namespace tutti
