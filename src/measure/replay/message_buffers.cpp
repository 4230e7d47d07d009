#include "measure/replay/message_buffers.hpp"

#include <algorithm>
#include <numeric>

#include "measure/call_data.hpp"

namespace tutti {
namespace {

constexpr std::string_view messages_in_flight = "the messages in flight (--scale makes them smaller)";

}  // namespace

SharedBuffers::SharedBuffers(Device& device, Script& script) {
  // The input, the blocking calls' output, then each stream's.
  std::vector<Count> starts(script.streams() + 3);
  const auto region_of = [](const Exchange& exchange) {
    return exchange.comm->slot == no_slot ? 1 : 2 + exchange.stream;
  };
  for (const Exchange* exchange : script.exchanges()) {
    Count& out_bytes = starts[region_of(*exchange) + 1];
    starts[1] = std::max(starts[1], exchange->footprint.in_bytes);
    out_bytes = std::max(out_bytes, exchange->footprint.out_bytes);
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  memory_ = device.allocate(starts.back(), messages_in_flight);
  for (Exchange* exchange : script.exchanges()) {
    bind_buffers(exchange->calls, exchange->group->rank(), exchange->group->size(), memory_.data(),
                 memory_.data() + starts[region_of(*exchange)]);
  }
}

CheckedBuffers::CheckedBuffers(Device& device, const Script& script) : device_(device) {
  // Loans without calls are only counted.
  for (const Phase phase : {Phase::init, Phase::step}) {
    script.walk(script.root(phase), [&](const Instruction& instruction) {
      if (const auto* exchange = std::get_if<Exchange>(&instruction)) {
        reserve(*exchange);
        settle(no_slot);
      } else if (const auto* wait = std::get_if<Wait>(&instruction)) {
        settle(wait->slot);
      }
    });
    settle_all();
  }
  memory_ = device.allocate(peak_bytes_, messages_in_flight);
}

// First fit, which gives the same places each time the script is walked.
CheckedBuffers::Loan& CheckedBuffers::reserve(const Exchange& exchange) {
  constexpr Count least_bytes = 256;
  const Count bytes = std::max(least_bytes, exchange.footprint.in_bytes + exchange.footprint.out_bytes);
  Count offset = 0;
  for (const auto& [start, end] : taken_) {
    if (start - offset >= bytes) break;
    offset = end;
  }
  taken_[offset] = offset + bytes;
  peak_bytes_ = std::max(peak_bytes_, offset + bytes);
  return loans_[std::min(exchange.comm->slot, slot_count)].emplace_back(Loan{&exchange, offset});
}

// The k-th send to a peer meets that peer's k-th receive, and the k-th collective of a kind is the same on all members.
std::uint64_t CheckedBuffers::next_serial(const Exchange& exchange, const Call& call) {
  const bool paired = is_point_to_point(call.op);
  const std::uint64_t kind = paired ? 0 : 1 + static_cast<std::uint64_t>(call.op);
  return (std::uint64_t{exchange.comm->group} << 40) + (kind << 36) +
         issued_[{exchange.group, call.op, paired ? call.peer : -1}]++;
}

std::span<const Call> CheckedBuffers::lend(const Exchange& exchange) {
  Loan& loan = reserve(exchange);
  const Communicator& group = *exchange.group;
  std::byte* const start = memory_.data() + loan.offset;
  loan.calls = exchange.calls;
  bind_buffers(loan.calls, group.rank(), group.size(), start, start + exchange.footprint.in_bytes);
  for (const Call& call : loan.calls) {
    loan.serials.push_back(next_serial(exchange, call));
    prepare_data(device_, call, {group.members(), group.rank(), loan.serials.back()});
  }
  return loan.calls;
}

void CheckedBuffers::settle(Slot slot) {
  std::vector<Loan>& loans = loans_[std::min(slot, slot_count)];
  for (const Loan& loan : loans) {
    const Communicator& group = *loan.exchange->group;
    for (std::uint32_t i = 0; i < loan.calls.size(); ++i) {
      const Count wrong = count_wrong(device_, loan.calls[i], {group.members(), group.rank(), loan.serials[i]});
      const OpPlace first = loan.exchange->place;
      if (wrong > 0 && !first_fault_) first_fault_ = {{first.block, first.index + i}, wrong};
      wrong_ += wrong;
    }
    taken_.erase(loan.offset);
  }
  loans.clear();
}

void CheckedBuffers::settle_all() {
  for (Slot slot = 0; slot <= slot_count; ++slot) settle(slot);
}

}  // namespace tutti
