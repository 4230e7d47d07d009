#include "transport/call_check.hpp"

#include <algorithm>
#include <vector>

#include "base/fail.hpp"

namespace tutti {
namespace {

void require_of_call(bool holds, const Call& call, const char* rule) {
  if (!holds) fail<Error>("{}: {}", name_of(call.op), rule);
}

void check_counts(const Call& call, int position, int size) {
  const bool exchanges = call.op == Collective::all_to_all;
  const bool splits_in = exchanges || call.op == Collective::reduce_scatter || call.op == Collective::scatter;
  const bool splits_out = exchanges || call.op == Collective::all_gather || call.op == Collective::gather;
  require_of_call(
      std::ssize(call.in_counts) == (splits_in ? size : 0) && std::ssize(call.out_counts) == (splits_out ? size : 0),
      call, "there must be a count for each member, for just the buffers that are split");
  const auto is_negative = [](Count count) { return count < 0; };
  require_of_call(
      std::ranges::none_of(call.in_counts, is_negative) && std::ranges::none_of(call.out_counts, is_negative), call,
      "a count is negative");
  require_of_call(!exchanges || call.in_counts[position] == call.out_counts[position], call,
                  "a member must get from itself what it gives itself");
}

void check_alone(const Call& call, int position, int size) {
  if ((has_root(call.op) || is_point_to_point(call.op)) && (call.peer < 0 || call.peer >= size)) {
    fail<Error>("{}: position {} is not in a group of {}", name_of(call.op), call.peer, size);
  }
  if (call.uneven()) check_counts(call, position, size);
  require_of_call(call.uneven() || call.elems >= 0, call, "the count is negative");
  require_of_call(call.in != nullptr || input_elems(call, position, size) == 0, call, "it has no input");
  require_of_call(call.out != nullptr || output_elems(call, position, size) == 0, call, "it has no output");
  if (call.op != Collective::all_to_all || call.in != call.out) return;
  require_of_call(input_elems(call, position, size) == 0 || output_elems(call, position, size) == 0, call,
                  "it cannot be in place");
}

}  // namespace

void check_call(const Call& call, int position, int size) {
  check_alone(call, position, size);
  require_of_call(!is_point_to_point(call.op) || call.peer != position, call,
                  "a rank can be its own peer only in a batch");
}

void check_batch(std::span<const Call> calls, int position, int size) {
  std::vector<Count> own_bytes[2];
  for (const Call& call : calls) {
    require_of_call(is_point_to_point(call.op), call, "a batch holds only sends and receives");
    check_alone(call, position, size);
    if (call.peer == position)
      own_bytes[call.op == Collective::send ? 1 : 0].push_back(call.elems * bytes_of(call.dtype));
  }
  if (own_bytes[0] != own_bytes[1]) fail<Error>("a rank's sends to itself must have their receives in the same batch");
}

}  // namespace tutti
