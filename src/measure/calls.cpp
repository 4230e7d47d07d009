#include "measure/calls.hpp"

#include <algorithm>
#include <thread>

#include "base/numbers.hpp"

namespace tutti {
namespace {

Footprint footprint_of_one(const Call& call, int position, int size) {
  constexpr Count alignment = 256;
  return {round_up(input_elems(call, position, size) * bytes_of(call.dtype), alignment),
          round_up(output_elems(call, position, size) * bytes_of(call.dtype), alignment)};
}

}  // namespace

void Footprint::cover(const Footprint& other) {
  in_bytes = std::max(in_bytes, other.in_bytes);
  out_bytes = std::max(out_bytes, other.out_bytes);
}

Footprint footprint_of(std::span<const Call> calls, int position, int size) {
  Footprint total;
  for (const Call& call : calls) {
    const Footprint own = footprint_of_one(call, position, size);
    total = {total.in_bytes + own.in_bytes, total.out_bytes + own.out_bytes};
  }
  return total;
}

void bind_buffers(std::span<Call> calls, int position, int size, std::byte* in, std::byte* out) {
  for (Call& call : calls) {
    const Footprint own = footprint_of_one(call, position, size);
    call.in = in;
    call.out = out;
    in += own.in_bytes;
    out += own.out_bytes;
  }
}

void line_up(Transport& transport) {
  transport.world().run({.op = Collective::barrier});
  transport.synchronize();
}

Count ranks_per_core(Transport& transport) {
  const Count neighbours = std::ranges::count(transport.hosts(), transport.hosts()[transport.rank()]);
  return transport.device().is_host() ? ceil_div(neighbours, std::max(1U, std::thread::hardware_concurrency())) : 1;
}

RunSetting setting_of(Transport& transport) {
  return {std::string(transport.name()), transport.library(), transport.device().name(), transport.hosts()};
}

}  // namespace tutti
