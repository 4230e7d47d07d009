#include "transport/watchdog/world.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <sstream>

namespace tutti {

std::string pack_hosts(std::span<const std::string> hosts) {
  std::string packed;
  std::string_view before;
  for (auto first = hosts.begin(); first != hosts.end();) {
    const std::string_view name = *first;
    const auto last = std::find_if(first, hosts.end(), [&](const std::string& host) { return host != name; });
    const auto shared = std::ranges::mismatch(name, before).in1 - name.begin();
    packed += fmt::format("{} {}:{}\n", last - first, shared, name.substr(shared));
    before = name;
    first = last;
  }
  return packed;
}

std::vector<std::string> unpack_hosts(const std::string& packed) {
  std::vector<std::string> hosts;
  std::istringstream in(packed);
  std::string name;
  std::string rest;
  for (std::size_t ranks = 0, shared = 0; in >> ranks >> shared && std::getline(in.ignore(), rest);) {
    name.replace(shared, std::string::npos, rest);
    hosts.insert(hosts.end(), ranks, name);
  }
  return hosts;
}

}  // namespace tutti
