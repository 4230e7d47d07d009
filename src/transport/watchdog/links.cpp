#include "transport/watchdog/links.hpp"

#include <algorithm>

#include "transport/watchdog/wire.hpp"

namespace tutti {

RankLink& RankLinks::dial(int rank, const Endpoint& endpoint, RankLink::Use use) {
  RankLink& link = links_.emplace_back(RankLink{Connection(endpoint), rank, use});
  link.connection.send(Message::hello, to_wire(link_protocol, token_, rank_));
  return link;
}

void RankLinks::close_all() {
  for (Descriptor& listener : listeners_) listener = Descriptor();
  links_.clear();
}

void RankLinks::watch(std::vector<pollfd>& watched) const {
  for (const Descriptor& listener : listeners_) watched.push_back({listener.get(), POLLIN, 0});
  for (const RankLink& link : links_)
    watched.push_back({link.connection.descriptor(), link.is_lent ? short{POLLRDHUP} : link.connection.events(), 0});
}

void RankLinks::serve(std::span<const pollfd> polled, const Hear& hear, const Ended& ended) {
  using namespace std::chrono_literals;
  for (std::size_t i = 0; i < listeners_.size(); ++i) {
    if (polled[i].revents != 0) admit(listeners_[i]);
  }
  std::size_t place = listeners_.size();
  for (RankLink& link : links_) {
    if (place >= polled.size() || polled[place].revents != 0) read(link, hear);
    ++place;
  }
  // The newest strangers are kept. A rank among the others calls again.
  auto surplus = std::ranges::count(links_, RankLink::stranger, &RankLink::rank) - 1024;
  links_.remove_if([&](const RankLink& link) {
    if (link.rank == RankLink::stranger)
      return surplus-- > 0 || !link.connection.is_open() || std::chrono::steady_clock::now() - link.since > 30s;
    if (!link.connection.is_open()) ended(link);
    return !link.connection.is_open();
  });
}

// A few at a time, so that a flood of strays cannot push out a rank before its hello is read.
void RankLinks::admit(const Descriptor& listener) {
  for (int i = 0; i < 256; ++i) {
    Descriptor socket = accept_from(listener);
    if (!socket) return;
    links_.push_back({Connection(std::move(socket))});
  }
}

void RankLinks::read(RankLink& link, const Hear& hear) {
  constexpr std::size_t longest_hello = 4096;
  link.connection.pump();
  try {
    while (auto frame = link.connection.take_frame(link.rank == RankLink::stranger ? longest_hello : SIZE_MAX)) {
      if (link.rank == RankLink::stranger) {
        greet(link, *frame);
      } else {
        hear(link, static_cast<Message>(frame->kind), std::move(frame->payload));
      }
    }
  } catch (const TransportError&) {
    link.connection.close();
  }
}

void RankLinks::greet(RankLink& link, const Connection::Frame& frame) {
  WireReader in(frame.payload);
  if (static_cast<Message>(frame.kind) != Message::hello || in.read<std::string>() != link_protocol)
    return link.connection.close();
  if (in.read<std::string>() == token_) return in(link.rank);
  ++refusals_;
  link.connection.send(Message::refused, "it has another token, so it belongs to another job or TUTTI_TOKEN differs");
  link.connection.close();
}

}  // namespace tutti
