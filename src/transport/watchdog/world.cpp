#include "transport/watchdog/world.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <sstream>

namespace tutti {

namespace {

// "node-09.site" gives "node-10.site", and "n99" "n100". A name without a number gives nothing.
std::string next_host(std::string name) {
  const std::size_t last = name.find_last_of("0123456789", name.find('.'));
  if (last == std::string::npos) return {};
  std::size_t end = last + 1;
  for (; end > 0 && name[end - 1] == '9'; --end) name[end - 1] = '0';
  if (end == 0 || name[end - 1] < '0' || name[end - 1] > '9') return name.insert(end, "1");
  ++name[end - 1];
  return name;
}

struct HostRange {
  std::string first;
  std::size_t hosts = 1;
  std::size_t ranks = 1;  // On each.
};

}  // namespace

std::string pack_hosts(std::span<const std::string> hosts) {
  std::vector<HostRange> ranges;
  for (auto first = hosts.begin(); first != hosts.end();) {
    const auto last = std::find_if(first, hosts.end(), [&](const std::string& host) { return host != *first; });
    const auto ranks = static_cast<std::size_t>(last - first);
    if (!ranges.empty() && ranges.back().ranks == ranks && next_host(first[-1]) == *first) {
      ++ranges.back().hosts;
    } else {
      ranges.push_back({*first, 1, ranks});
    }
    first = last;
  }
  std::string packed;
  std::string_view before;
  for (const auto& [name, count, ranks] : ranges) {
    const auto shared = std::ranges::mismatch(name, before).in1 - name.begin();
    packed += fmt::format("{} {} {}:{}\n", count, ranks, shared, name.substr(shared));
    before = name;
  }
  return packed;
}

std::vector<std::string> unpack_hosts(const std::string& packed) {
  std::vector<std::string> hosts;
  std::istringstream in(packed);
  std::string first;
  std::string rest;
  for (std::size_t count = 0, ranks = 0, shared = 0;
       in >> count >> ranks >> shared && std::getline(in.ignore(), rest);) {
    first.replace(shared, std::string::npos, rest);
    for (std::string name = first; count-- > 0; name = next_host(name)) hosts.insert(hosts.end(), ranks, name);
  }
  return hosts;
}

}  // namespace tutti
