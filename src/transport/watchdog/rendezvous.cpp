#include "transport/watchdog/rendezvous.hpp"

#include <algorithm>
#include <map>
#include <thread>

#include "base/fail.hpp"
#include "base/units.hpp"
#include "transport/watchdog/wire.hpp"

namespace tutti {
namespace {

// Nothing once the other end has hung up.
std::optional<Connection::Frame> await_frame(Connection& connection) {
  constexpr std::size_t longest_answer = 4096;
  while (true) {
    if (auto frame = connection.take_frame(longest_answer); frame || !connection.is_open()) return frame;
    pollfd watched{connection.descriptor(), connection.events(), 0};
    ::poll(&watched, 1, -1);
    connection.pump();
  }
}

Endpoint local_seat(const Endpoint& rendezvous, int rank) { return {fmt::format("{}-{}", rendezvous.host, rank)}; }

}  // namespace

Arrival arrive(const RendezvousInfo& rendezvous, int rank, int size, const std::string& host) {
  using namespace std::chrono_literals;
  const Endpoint& endpoint = rendezvous.endpoint;
  for (auto delay = 1ms;; std::this_thread::sleep_for(delay), delay = std::min(2 * delay, 200ms)) {
    Descriptor socket = try_to_connect(endpoint);
    if (!socket) continue;
    Connection connection(std::move(socket));
    connection.send(Message::hello, to_wire(link_protocol, rendezvous.token, rank));
    connection.send(Message::arrival, to_wire(size, host));
    const auto answer = await_frame(connection);
    const auto kind = answer ? static_cast<Message>(answer->kind) : Message::hello;
    if (kind == Message::refused) fail("rank 0 at {} turned this rank away: {}", endpoint.describe(), answer->payload);
    if (kind != Message::admitted) continue;
    Arrival arrival{WireReader(answer->payload).read<Endpoint>(), Descriptor()};
    arrival.listener = listen_on(endpoint.is_local() ? local_seat(endpoint, rank)
                                                     : Endpoint{address_towards(arrival.rank_0), Endpoint::any_port});
    connection.send(Message::listening, to_wire(endpoint_of(arrival.listener)));
    await_frame(connection);
    return arrival;
  }
}

Reception::Reception(RankLinks& links, Descriptor listener, Endpoint endpoint, int size, const std::string& host)
    : links_(links), endpoint_(std::move(endpoint)), address_(own_address(listener.get())), hosts_(size), seats_(size) {
  hosts_[0] = host;
  links.listen(RankLinks::rendezvous, std::move(listener));
  if (address_ != every_address) listen_beside(address_);
}

void Reception::hear_arrival(RankLink& link, std::string_view payload) {
  int size = 0;
  std::string host;
  WireReader in(payload);
  in(size, host);
  std::string refusal;
  if (size != std::ssize(seats_)) {
    refusal = fmt::format("rank {} (on {}) was promised a world of {} ranks, but rank 0 one of {}", link.rank, host,
                          size, seats_.size());
  } else if (link.rank < 0 || link.rank >= size || !hosts_[link.rank].empty()) {
    refusal = fmt::format("a second process (on {}) was started as rank {} of {}", host, link.rank, size);
  }
  if (!refusal.empty()) {
    link.connection.send(Message::refused, refusal);
    link.connection.close();
    throw InputError(refusal);
  }
  hosts_[link.rank] = host;
  ++arrived_;
  if (listening_ > 0) return link.connection.send(Message::admitted, to_wire(seats_[0].endpoint));
  // Only a caller from another host shows which address of this one they can reach. Those from this host wait for it.
  if (host == hosts_[0] && arrived_ < size) return;
  listen_beside(own_address(link.connection.descriptor()));
  for (RankLink& each : links_.all()) {
    if (each.rank > 0 && each.rank < size && !hosts_[each.rank].empty())
      each.connection.send(Message::admitted, to_wire(seats_[0].endpoint));
  }
}

void Reception::hear_listening(RankLink& link, std::string_view payload) {
  seats_.at(link.rank).endpoint = WireReader(payload).read<Endpoint>();
  link.connection.close();
  count_listener();
}

void Reception::listen_beside(const std::string& address) {
  Descriptor listener =
      listen_on(endpoint_.is_local() ? local_seat(endpoint_, 0) : Endpoint{address, Endpoint::any_port});
  seats_[0].endpoint = endpoint_of(listener);
  links_.listen(RankLinks::own, std::move(listener));
  count_listener();
}

void Reception::count_listener() {
  if (++listening_ < std::ssize(seats_)) return;
  links_.listen(RankLinks::rendezvous, Descriptor());
  std::map<std::string_view, int> local_ranks;
  for (std::size_t rank = 0; rank < seats_.size(); ++rank) seats_[rank].local_rank = local_ranks[hosts_[rank]]++;
  for (std::size_t rank = 0; rank < seats_.size(); ++rank) seats_[rank].local_ranks = local_ranks[hosts_[rank]];
}

World Reception::world() const {
  const int last = static_cast<int>(hosts_.size()) - 1;
  int elsewhere = last;
  while (elsewhere > 0 && hosts_[elsewhere] == hosts_[0]) --elsewhere;
  const int deputy = elsewhere > 0 ? elsewhere : last;
  return {deputy, seats_[deputy].endpoint, elsewhere == 0, pack_hosts(hosts_)};
}

std::string Reception::describe_missing() const {
  std::vector<int> missing;
  for (int rank = 0; rank < std::ssize(hosts_); ++rank) {
    if (hosts_[rank].empty()) missing.push_back(rank);
  }
  if (missing.empty()) return {};
  std::string text = fmt::format("{} of the {} that the launcher promised never joined the rendezvous at {}",
                                 name_ranks(missing), hosts_.size(), endpoint_.describe());
  if (links_.refusals() > 0) {
    text += fmt::format("; {} caller(s) had another token, as when TUTTI_TOKEN differs", links_.refusals());
  } else if (!endpoint_.is_local() && address_ != endpoint_.host && is_loopback(address_)) {
    text += fmt::format("; to rank 0 that name means {}, which other hosts cannot reach: give --rendezvous", address_);
  }
  return text;
}

}  // namespace tutti
