#include "report/run_setting.hpp"

#include <fmt/core.h>

#include <ostream>

#include "base/units.hpp"
#include "report/table.hpp"
#include "results/hosts.hpp"

namespace tutti {

std::string describe(const RunSetting& setting) {
  const Count hosts = std::ssize(HostMap(setting.hosts).ranks_by_host);
  return fmt::format("{} on {} over {} ({}), {}", counted(setting.ranks(), "rank"), counted(hosts, "host"),
                     setting.transport, setting.library, setting.device);
}

void print_early_end(std::ostream& out, std::string_view error) {
  if (error.empty()) return;
  out << '\n';
  print_wrapped(out, fmt::format("Incomplete: {}", error), "  ");
}

}  // namespace tutti
