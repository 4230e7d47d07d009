#include "report/run_setting.hpp"

#include <fmt/core.h>

#include <ostream>

#include "base/units.hpp"
#include "measure/placement.hpp"
#include "report/table.hpp"

namespace tutti {

std::string describe(const RunSetting& setting) {
  const std::size_t hosts = HostMap(setting.hosts).ranks_by_host.size();
  return fmt::format("{} rank{} on {} host{} over {} ({}), {}", with_commas(setting.ranks()),
                     setting.ranks() == 1 ? "" : "s", hosts, hosts == 1 ? "" : "s", setting.transport, setting.library,
                     setting.device);
}

void print_early_end(std::ostream& out, std::string_view error) {
  if (error.empty()) return;
  out << '\n';
  print_wrapped(out, fmt::format("Incomplete: {}", error), "  ");
}

}  // namespace tutti
