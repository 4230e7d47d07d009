#include "transport/watchdog/fabric_probe.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>

#include "transport/watchdog/socket.hpp"

namespace tutti {
namespace {

std::vector<std::filesystem::path> entries_of(const std::filesystem::path& folder) {
  std::error_code absent;
  return {std::filesystem::directory_iterator(folder, absent), {}};
}

std::vector<std::string> active_ports() {
  std::vector<std::string> ports;
  for (const auto& device : entries_of("/sys/class/infiniband")) {
    for (const auto& port : entries_of(device / "ports")) {
      std::string state;
      std::getline(std::ifstream(port / "state"), state);
      if (state.ends_with(": ACTIVE")) ports.push_back(device.filename() / port.filename());
    }
  }
  std::ranges::sort(ports);
  return ports;
}

std::map<int, tcp_info> established_connections() {
  std::map<int, tcp_info> found;
  for (const auto& entry : entries_of("/proc/self/fd")) {
    const int socket = std::stoi(entry.filename());
    tcp_info info{};
    socklen_t length = sizeof info;
    if (::getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &length) == 0 && info.tcpi_state == TCP_ESTABLISHED)
      found[socket] = info;
  }
  return found;
}

// A keep-alive leaves after a second of silence, so one that is merely on its way does not count.
bool is_unanswered(const tcp_info& info) {
  constexpr unsigned least_silence_ms = 1400;
  return (info.tcpi_probes > 0 || info.tcpi_retransmits > 0) && info.tcpi_last_ack_recv > least_silence_ms;
}

}  // namespace

FabricProbe::FabricProbe() : active_at_start_(active_ports()) {}

void FabricProbe::start() {
  const int one = 1;
  for (const auto& [socket, info] : established_connections()) {
    ::setsockopt(socket, SOL_SOCKET, SO_KEEPALIVE, &one, sizeof one);
    ::setsockopt(socket, IPPROTO_TCP, TCP_KEEPIDLE, &one, sizeof one);
  }
}

FabricState FabricProbe::state() const {
  FabricState state;
  std::ranges::set_difference(active_at_start_, active_ports(), std::back_inserter(state.ports_down));
  for (const auto& [socket, info] : established_connections()) {
    const std::string own = own_address(socket);
    const std::string peer = peer_address(socket);
    if (peer == own || is_loopback(peer)) continue;
    auto entry = std::ranges::find(state.addresses, own, &AddressState::address);
    if (entry == state.addresses.end()) entry = state.addresses.insert(entry, {own});
    if (!is_unanswered(info)) {
      entry->reaches_some = true;
    } else if (std::ranges::count(entry->unreachable, peer) == 0) {
      entry->unreachable.push_back(peer);
    }
  }
  return state;
}

}  // namespace tutti
