#include "measure/calls.hpp"

#include <sched.h>

#include <algorithm>
#include <cstring>

#include "base/numbers.hpp"
#include "results/hosts.hpp"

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

// A job or a container may have only some of a host's cores, and a launcher may bind each rank to one of those.
Count ranks_per_core(Transport& transport) {
  if (!transport.device().is_host()) return 1;
  cpu_set_t own;
  if (::sched_getaffinity(0, sizeof own, &own) != 0) std::memset(&own, 0xff, sizeof own);  // Over 1,024 cores.
  const std::vector<std::vector<cpu_set_t>> allowed = transport.control().gather_items(std::vector{own});
  Count most = 1;
  if (transport.rank() == 0) {
    const HostMap hosts(transport.hosts());
    for (const std::vector<Count>& ranks : hosts.ranks_by_host) {
      cpu_set_t cores{};
      for (const Count rank : ranks) {
        for (const cpu_set_t& theirs : allowed[rank]) CPU_OR(&cores, &cores, &theirs);
      }
      most = std::max(most, ceil_div(std::ssize(ranks), std::max(1, CPU_COUNT(&cores))));
    }
  }
  return static_cast<Count>(transport.control().max(static_cast<double>(most)));
}

RunSetting setting_of(Transport& transport) {
  return {std::string(transport.name()), transport.library(), transport.device().name(), transport.hosts()};
}

}  // namespace tutti
