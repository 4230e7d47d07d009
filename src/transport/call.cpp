#include "transport/call.hpp"

#include <numeric>

namespace tutti {
namespace {

Count one_share(const Call& call, std::span<const Count> counts, int position) {
  return counts.empty() ? call.elems : counts[position];
}

Count all_shares(const Call& call, std::span<const Count> counts, int size) {
  return counts.empty() ? call.elems * size : std::accumulate(counts.begin(), counts.end(), Count{0});
}

}  // namespace

Count input_elems(const Call& call, int position, int size) {
  switch (call.op) {
    case Collective::all_reduce:
    case Collective::reduce:
    case Collective::send:
      return call.elems;
    case Collective::broadcast:
      return position == call.peer ? call.elems : 0;
    case Collective::all_gather:
    case Collective::gather:
      return one_share(call, call.out_counts, position);
    case Collective::scatter:
      return position == call.peer ? all_shares(call, call.in_counts, size) : 0;
    case Collective::reduce_scatter:
    case Collective::all_to_all:
      return all_shares(call, call.in_counts, size);
    default:
      return 0;
  }
}

Count output_elems(const Call& call, int position, int size) {
  switch (call.op) {
    case Collective::all_reduce:
    case Collective::broadcast:
    case Collective::recv:
      return call.elems;
    case Collective::reduce:
      return position == call.peer ? call.elems : 0;
    case Collective::reduce_scatter:
    case Collective::scatter:
      return one_share(call, call.in_counts, position);
    case Collective::gather:
      return position == call.peer ? all_shares(call, call.out_counts, size) : 0;
    case Collective::all_gather:
    case Collective::all_to_all:
      return all_shares(call, call.out_counts, size);
    default:
      return 0;
  }
}

}  // namespace tutti
