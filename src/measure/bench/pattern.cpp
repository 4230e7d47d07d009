#include "measure/bench/pattern.hpp"

#include <algorithm>
#include <numeric>

#include "measure/call_data.hpp"

namespace tutti {
namespace {

// NCCL moves 16 bytes at a time, and is much slower for a share that starts elsewhere.
Count aligned_elems(DType type) { return 16 / bytes_of(type); }

// In proportion to the weights, and adding up to `elems`.
std::vector<Count> weighted_shares(Count elems, std::span<const Count> weights, int members) {
  std::vector<Count> shares(weights.begin(), weights.end());
  for (int member = 0; weights.empty() && member < members; ++member) shares.push_back(member + 1);
  const Count total = std::accumulate(shares.begin(), shares.end(), Count{0});
  Count weight_so_far = 0;
  Count start = 0;
  for (Count& share : shares) {
    weight_so_far += share;
    const Count end = elems / total * weight_so_far + elems % total * weight_so_far / total;
    share = end - start;
    start = end;
  }
  return shares;
}

}  // namespace

PatternSize size_of(const BenchCase& what, Count members) {
  const BenchOp& op = *what.op;
  if (op.collective == Collective::barrier) return {};
  const Count parts = op.form == BenchOp::Form::even && divides_buffer(op.collective) ? members : 1;
  Count elems = what.bytes / bytes_of(what.dtype) / parts;
  // A quantised call pads its own shares.
  if (divides_buffer(op.collective) && what.bits == 32) elems -= elems % aligned_elems(what.dtype);
  return {elems, elems * parts * bytes_of(what.dtype),
          op.is_fan() ? static_cast<double>(members - 1) : bus_factor(op.collective, members)};
}

Pattern::Pattern(const BenchCase& what, std::span<const Count> weights, Communicator& group) : group_(group) {
  const int own = group.rank();
  const int size = group.size();
  const auto root = static_cast<int>(what.op->has_root() ? what.root : 0);
  const Call call{.op = what.op->collective,
                  .dtype = what.dtype,
                  .reduction = what.reduction,
                  .peer = root,
                  .elems = size_of(what, size).elems};
  const auto add = [&](bool sends, int peer) {
    calls_.push_back(
        {.op = sends ? Collective::send : Collective::recv, .dtype = call.dtype, .peer = peer, .elems = call.elems});
  };
  if (what.op->form == BenchOp::Form::even) {
    calls_ = {call};
  } else if (what.op->form == BenchOp::Form::uneven) {
    make_uneven(call, weights);
  } else if (what.op->is_fan()) {
    const bool root_sends = what.op->form == BenchOp::Form::multicast;
    if (own != root) add(!root_sends, root);
    for (int peer = 0; own == root && peer < size; ++peer) {
      if (peer != root) add(root_sends, peer);
    }
  } else {
    add(true, (own + 1) % size);
    add(false, (own + size - 1) % size);
  }
}

// In an all-to-all every member divides its input alike, so those with much weight get much: a popular expert.
void Pattern::make_uneven(Call call, std::span<const Count> weights) {
  const Count unit = aligned_elems(call.dtype);
  std::vector<Count> shares = weighted_shares(call.elems / unit, weights, group_.size());
  for (Count& share : shares) share *= unit;
  (call.op == Collective::all_gather ? out_counts_ : in_counts_) = shares;
  if (call.op == Collective::all_to_all) out_counts_.assign(shares.size(), shares[group_.rank()]);
  call.in_counts = in_counts_;
  call.out_counts = out_counts_;
  calls_ = {call};
}

Footprint Pattern::footprint(bool in_place) const {
  Footprint needed = footprint_of(calls_, group_.rank(), group_.size());
  if (in_place && has_in_place(calls_.front().op)) needed.cover({.out_bytes = needed.in_bytes});
  return needed;
}

void Pattern::bind(std::byte* in, std::byte* out, bool in_place) {
  if (!in_place || !has_in_place(calls_.front().op)) return bind_buffers(calls_, group_.rank(), group_.size(), in, out);
  Call& call = calls_.front();
  call.in = call.out = out;
  if (!divides_buffer(call.op) || (has_root(call.op) && call.peer != group_.rank())) return;
  const bool gathers = call.op == Collective::all_gather || call.op == Collective::gather;
  const std::vector<Count>& counts = gathers ? out_counts_ : in_counts_;
  const Count before = counts.empty() ? call.elems * group_.rank()
                                      : std::accumulate(counts.begin(), counts.begin() + group_.rank(), Count{0});
  std::byte* const own_share = out + before * bytes_of(call.dtype);
  if (gathers) {
    call.in = own_share;
  } else {
    call.out = own_share;
  }
}

void Pattern::prepare(Device& device, std::uint64_t serial) const {
  for (const Call& call : calls_) prepare_data(device, call, {group_.members(), group_.rank(), serial});
}

Count Pattern::wrong(Device& device, std::uint64_t serial) const {
  Count wrong = 0;
  for (const Call& call : calls_) wrong += count_wrong(device, call, {group_.members(), group_.rank(), serial});
  return wrong;
}

}  // namespace tutti
