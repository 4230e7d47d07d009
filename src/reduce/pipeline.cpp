#include "reduce/pipeline.hpp"

#include <cfenv>
#include <cstring>
#include <utility>

#include "base/numbers.hpp"
#include "numeric/float_kernels.hpp"
#include "reduce/tensor_access.hpp"

// A hierarchical all-reduce of one gradient bucket: shared memory within a node, and a reduce-scatter followed by an
// all-gather between nodes. The bucket is cut into chunks, and each chunk goes through three stages. Every rank copies
// its values into shared memory (pack), each piece of the chunk is added up by the one rank that owns it (sum), and
// every rank copies the result back into its tensors (unpack). The stages are software-pipelined: iteration i packs
// chunk i, sums chunk i - 1 and unpacks chunk i - 2, so that the network works while the ranks copy.

namespace tutti {
namespace {

// The caller's thread may flush subnormals to zero, or round another way.
class DefaultRounding {
 public:
  DefaultRounding() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  DefaultRounding(const DefaultRounding&) = delete;
  DefaultRounding& operator=(const DefaultRounding&) = delete;
  ~DefaultRounding() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_{};
};

}  // namespace

class ReducePipeline::BucketRun {
 public:
  BucketRun(ReducePipeline& pipeline, const PlanLayout& layout, const ReduceBucket& bucket,
            std::span<const TensorData> tensors)
      : pipeline_(pipeline),
        node_(pipeline.node_),
        places_(node_.places()),
        layout_(layout),
        bucket_(bucket),
        tensors_(tensors),
        width_(bytes_of(bucket.wire)),
        chunk_elements_(node_.chunk_bytes() / std::max(width_, bytes_of(bucket.dtype))),
        chunks_(ceil_div(bucket.elements(), chunk_elements_)),
        first_chunk_(std::exchange(pipeline.chunks_done_, pipeline.chunks_done_ + chunks_)),
        presums_(layout.presum && places_.nodes.size() > 1) {}

  // A slot is reused three chunks later. By then this rank has unpacked the old chunk, so all have summed it and its
  // inputs are free; and no sum starts before all have packed the new one, so all have unpacked the old result.
  std::int64_t run() {
    if (places_.nodes.size() == 1 && !layout_.root) return run_in_place();
    const bool owns = node_.here().local < places_.lanes;
    const bool sends = owns && places_.nodes.size() > 1;
    for (Count step = 0; step < chunks_ + 2; ++step) {
      const bool sums = owns && step >= 1 && step <= chunks_;
      if (sums && sends) post_inputs(step - 1);
      if (step < chunks_) pack(step);
      if (sums) sum_own_piece(step - 1);
      if (sums && !sends) node_.publish(Stage::summed, number(step - 1) + 1);
      if (sums && sends) post_results(step - 1);
      if (step >= 2) unpack(step - 2);
      if (sums && sends) {
        finish_messages();
        node_.publish(Stage::summed, number(step - 1) + 1);
      }
    }
    return overflowed_;
  }

  // After a failure within the node, the network may still be using this rank's buffers.
  void settle() noexcept {
    try {
      finish_messages();
    } catch (...) {  // NOLINT(bugprone-empty-catch): the first failure is the one reported.
    }
  }

 private:
  using Stage = SharedNode::Stage;
  static constexpr Count block_bytes = 4096;

  struct Piece {
    Count position = 0;  // In the bucket.
    Count offset_bytes = 0;
    Count bytes = 0;
  };

  std::uint64_t number(Count chunk) const { return first_chunk_ + chunk; }
  Count begin_of(Count chunk) const { return chunk * chunk_elements_; }
  Count end_of(Count chunk) const { return std::min(begin_of(chunk + 1), bucket_.elements()); }
  std::byte* own_slot(Count chunk) const { return node_.input(node_.here().local, number(chunk)); }
  int nodes() const { return static_cast<int>(places_.nodes.size()); }
  bool has_values(int rank) const { return !layout_.root || rank == *layout_.root; }

  // What this rank's lane owns on a node. Pieces start on cache lines, and the last ones may be empty.
  Piece piece_of(Count chunk, int node) const {
    constexpr Count line_bytes = 64;
    const Count total = (end_of(chunk) - begin_of(chunk)) * width_;
    const Count each = round_up(ceil_div(total, Count{places_.lanes} * nodes()), line_bytes);
    const Count offset = std::min(total, each * (node_.here().local * nodes() + node));
    return {begin_of(chunk) + offset / width_, offset, std::min(each, total - offset)};
  }

  // How many rows of values a node sends for each piece.
  Count rows_from(int node) const {
    if (layout_.root) return places_.of_rank[*layout_.root].node == node ? 1 : 0;
    return presums_ ? 1 : static_cast<Count>(places_.nodes[node].size());
  }

  void note_overflow(std::size_t tensor, DType type) {
    if (type == DType::fp16) overflowed_ = std::min(overflowed_, static_cast<std::int64_t>(tensor));
  }

  void read_range(Count begin, Count end, std::byte* target) {
    bucket_.for_each_part(begin, end, [&](std::size_t index, Count first, Count size, Count at) {
      if (read_tensor(layout_.tensors[index], tensors_[index], first, size, bucket_.wire, target + at * width_))
        note_overflow(index, bucket_.wire);
    });
  }

  void write_range(Count begin, Count end, const std::byte* source) {
    bucket_.for_each_part(begin, end, [&](std::size_t index, Count first, Count size, Count at) {
      if (write_tensor(layout_.tensors[index], tensors_[index], first, size, bucket_.wire, source + at * width_))
        note_overflow(index, bucket_.dtype);
    });
  }

  void pack(Count chunk) {
    if (has_values(pipeline_.rank())) read_range(begin_of(chunk), end_of(chunk), own_slot(chunk));
    node_.publish(Stage::packed, number(chunk) + 1);
  }

  void unpack(Count chunk) {
    node_.await(Stage::summed, number(chunk) + 1, places_.lanes);
    if (layout_.root != pipeline_.rank()) write_range(begin_of(chunk), end_of(chunk), node_.result(number(chunk)));
  }

  // Moving a cache line between cores costs as much as fetching it from memory. So on one node the result replaces the
  // values that it was made from, and each line travels once each way. A rank's own piece does not go through its slot.
  std::int64_t run_in_place() {
    for (Count step = 0; step < chunks_ + SharedNode::depth; ++step) {
      if (step >= SharedNode::depth) node_.await(Stage::summed, number(step - SharedNode::depth) + 1, node_.size());
      refill_slot(step);
      if (step < chunks_) node_.publish(Stage::packed, number(step) + 1);
      if (step >= 1 && step <= chunks_) sum_in_place(step - 1);
    }
    return overflowed_;
  }

  // Unpacks the chunk that the slot holds and packs the next, a block of each in turn: only packing reads main memory,
  // and its prefetches then arrive while the rank unpacks. Either chunk may lie outside the bucket.
  void refill_slot(Count chunk) {
    struct Range {
      Count begin = 0;
      Count end = 0;
    };
    // The elements before this rank's piece and after it, counted from the chunk's first.
    const auto ranges_of = [&](Count which) {
      if (which < 0 || which >= chunks_) return std::array<Range, 2>{};
      const Piece own = piece_of(which, 0);
      return std::array{Range{0, own.offset_bytes / width_},
                        Range{(own.offset_bytes + own.bytes) / width_, end_of(which) - begin_of(which)}};
    };
    const std::array<Range, 2> unpacked = ranges_of(chunk - SharedNode::depth);
    const std::array<Range, 2> packed = ranges_of(chunk);
    const Count old_start = begin_of(chunk - SharedNode::depth);
    const Count new_start = begin_of(chunk);
    const Count block = block_bytes / width_;
    std::byte* const slot = own_slot(chunk);
    for (Count at = 0; at < std::max(unpacked[1].end, packed[1].end); at += block) {
      const auto in_block = [&](Range range) {
        return Range{std::max(range.begin, at), std::min(range.end, at + block)};
      };
      for (const Range range : unpacked) {
        const auto [begin, end] = in_block(range);
        if (begin < end) write_range(old_start + begin, old_start + end, slot + begin * width_);
      }
      for (const Range range : packed) {
        const auto [begin, end] = in_block(range);
        if (begin < end) read_range(new_start + begin, new_start + end, slot + begin * width_);
      }
    }
  }

  // It goes by blocks that stay in the first-level cache from the cast to the cast back.
  void sum_in_place(Count chunk) {
    node_.await(Stage::packed, number(chunk) + 1, node_.size());
    const Piece own = piece_of(chunk, 0);
    rows_.resize(node_.size());
    for (Count done = 0; done < own.bytes; done += block_bytes) {
      const Count begin = own.position + done / width_;
      const Count end = begin + std::min(block_bytes, own.bytes - done) / width_;
      bucket_.for_each_part(begin, end, [&](std::size_t index, Count first, Count size, Count at) {
        sum_part(chunk, own.offset_bytes + done + at * width_, index, first, size);
      });
    }
    node_.publish(Stage::summed, number(chunk) + 1);
  }

  // At most a block of one tensor. If that already lies as on the wire, it is summed where it is.
  void sum_part(Count chunk, Count offset_bytes, std::size_t index, Count first, Count size) {
    alignas(64) std::array<std::byte, block_bytes> staged;
    const TensorSpec& spec = layout_.tensors[index];
    const TensorData& data = tensors_[index];
    const bool direct = spec.dtype == bucket_.wire && data.data != nullptr && data.strides.empty();
    std::byte* const mine = direct ? static_cast<std::byte*>(data.data) + first * width_ : staged.data();
    const auto row_of = [&](int local) { return node_.input(local, number(chunk)) + offset_bytes; };
    const int me = node_.here().local;
    const auto divisor = static_cast<float>(layout_.average ? node_.size() : 1);

    if (!direct && read_tensor(spec, data, first, size, bucket_.wire, mine)) note_overflow(index, bucket_.wire);
    for (int local = 0; local < node_.size(); ++local) rows_[local] = local == me ? mine : row_of(local);
    if (sum_floats(rows_, mine, bucket_.wire, size, divisor)) note_overflow(index, bucket_.wire);
    for (int local = 0; local < node_.size(); ++local) {
      if (local != me) copy_bytes(mine, row_of(local), size * width_);
    }
    if (!direct && write_tensor(spec, data, first, size, bucket_.wire, mine)) note_overflow(index, bucket_.dtype);
  }

  void sum_rows(const Piece& piece, std::byte* target, int divisor) {
    if (layout_.root) {
      std::memcpy(target, rows_[0], piece.bytes);
      return;
    }
    const Count elements = piece.bytes / width_;
    const auto scale = static_cast<float>(divisor);
    if (!sum_floats(rows_, target, bucket_.wire, elements, scale) || bucket_.wire != DType::fp16) return;
    // Again, tensor by tensor, to learn which it was.
    bucket_.for_each_part(piece.position, piece.position + elements,
                          [&](std::size_t index, Count, Count size, Count at) {
                            if (sum_floats(rows_, target + at * width_, bucket_.wire, size, scale))
                              note_overflow(index, bucket_.wire);
                            for (const void*& row : rows_) row = static_cast<const std::byte*>(row) + size * width_;
                          });
  }

  // This node's rows of a piece, end to end. They are staged unless they already lie so.
  std::span<std::byte> local_rows(Count chunk, const Piece& piece, std::byte* stage) {
    const std::vector<int>& members = places_.nodes[node_.here().node];
    rows_.clear();
    std::byte* row = nullptr;
    for (int local = 0; local < node_.size(); ++local) {
      if (has_values(members[local])) rows_.push_back(row = node_.input(local, number(chunk)) + piece.offset_bytes);
    }
    const auto bytes = static_cast<std::size_t>(piece.bytes);
    if (rows_.size() <= 1 || bytes == 0) return {row, rows_.size() * bytes};
    if (presums_) {
      sum_rows(piece, stage, 1);
      return {stage, bytes};
    }
    for (std::size_t index = 0; index < rows_.size(); ++index) std::memcpy(stage + index * bytes, rows_[index], bytes);
    return {stage, rows_.size() * bytes};
  }

  void add_message(std::vector<Network::Message>& list, int node, std::span<std::byte> bytes) const {
    if (!bytes.empty()) list.push_back({places_.nodes[node][node_.here().local], bytes});
  }

  void post_messages() {
    if (sends_.empty() && receives_.empty()) return;
    pipeline_.network_.post(sends_, receives_);
    is_posted_ = true;
    sends_.clear();
    receives_.clear();
  }

  void finish_messages() {
    if (std::exchange(is_posted_, false)) pipeline_.network_.wait();
  }

  void post_inputs(Count chunk) {
    node_.await(Stage::packed, number(chunk) + 1, node_.size());
    const int home = node_.here().node;
    const Piece own = piece_of(chunk, home);
    const Count stage_bytes = node_.size() == 1 ? 0 : piece_of(chunk, 0).bytes * rows_from(home);
    Count incoming_bytes = 0;
    for (int node = 0; node < nodes(); ++node) incoming_bytes += node == home ? 0 : own.bytes * rows_from(node);
    std::vector<std::byte>& outgoing = pipeline_.outgoing_;
    std::vector<std::byte>& incoming = pipeline_.incoming_;
    outgoing.resize(std::max<std::size_t>(outgoing.size(), stage_bytes * nodes()));
    incoming.resize(std::max<std::size_t>(incoming.size(), incoming_bytes));

    node_rows_.resize(nodes());
    std::byte* unused = incoming.data();
    // Each node starts with the next, so that they do not all send to the same one first.
    for (int distance = 0; distance < nodes(); ++distance) {
      const int node = (home + distance) % nodes();
      std::byte* const stage = outgoing.data() + node * stage_bytes;
      if (node == home) {
        if (presums_) node_rows_[node] = local_rows(chunk, own, stage).data();
        continue;
      }
      add_message(sends_, node, local_rows(chunk, piece_of(chunk, node), stage));
      add_message(receives_, node, {unused, static_cast<std::size_t>(own.bytes * rows_from(node))});
      node_rows_[node] = unused;
      unused += own.bytes * rows_from(node);
    }
    post_messages();
  }

  void sum_own_piece(Count chunk) {
    node_.await(Stage::packed, number(chunk) + 1, node_.size());
    finish_messages();
    const Piece own = piece_of(chunk, node_.here().node);
    if (own.bytes == 0) return;
    rows_.clear();
    if (presums_) rows_.assign(node_rows_.begin(), node_rows_.end());
    for (int rank = 0; !presums_ && rank < pipeline_.size(); ++rank) {
      if (!has_values(rank)) continue;
      const auto [node, local] = places_.of_rank[rank];
      rows_.push_back(node == node_.here().node ? node_.input(local, number(chunk)) + own.offset_bytes
                                                : node_rows_[node] + (layout_.root ? 0 : local * own.bytes));
    }
    sum_rows(own, node_.result(number(chunk)) + own.offset_bytes, layout_.average ? pipeline_.size() : 1);
  }

  void post_results(Count chunk) {
    const auto result_of = [&](int node) {
      const Piece piece = piece_of(chunk, node);
      return std::span(node_.result(number(chunk)) + piece.offset_bytes, piece.bytes);
    };
    const int home = node_.here().node;
    for (int distance = 1; distance < nodes(); ++distance) {
      const int node = (home + distance) % nodes();
      add_message(sends_, node, result_of(home));
      add_message(receives_, node, result_of(node));
    }
    post_messages();
  }

  ReducePipeline& pipeline_;
  SharedNode& node_;
  const RankPlaces& places_;
  const PlanLayout& layout_;
  const ReduceBucket& bucket_;
  std::span<const TensorData> tensors_;
  Count width_;
  Count chunk_elements_;
  Count chunks_;
  std::uint64_t first_chunk_;
  bool presums_;

  std::vector<const void*> rows_;
  std::vector<const std::byte*> node_rows_;  // Each node's rows of the piece that this rank sums next.
  std::vector<Network::Message> sends_;
  std::vector<Network::Message> receives_;
  bool is_posted_ = false;
  std::int64_t overflowed_ = no_overflow;
};

std::int64_t ReducePipeline::run(const PlanLayout& layout, const ReduceBucket& bucket,
                                 std::span<const TensorData> tensors) {
  const DefaultRounding rounding;
  BucketRun bucket_run(*this, layout, bucket, tensors);
  try {
    return bucket_run.run();
  } catch (const std::exception& error) {
    node_.leave(error.what());
    bucket_run.settle();
    throw;
  }
}

// Between nodes this is a dissemination barrier among their first ranks: a least may take in a vote twice.
SharedNode::Votes ReducePipeline::least(const SharedNode::Votes& votes) {
  SharedNode::Votes least = node_.least(votes);
  const std::vector<std::vector<int>>& nodes = node_.places().nodes;
  if (nodes.size() == 1) return least;
  const std::size_t home = node_.here().node;
  for (std::size_t distance = 1; node_.here().local == 0 && distance < nodes.size(); distance *= 2) {
    SharedNode::Votes heard{};
    const int next = nodes[(home + distance) % nodes.size()][0];
    const int previous = nodes[(home + nodes.size() - distance) % nodes.size()][0];
    network_.post(std::array{Network::Message{next, std::as_writable_bytes(std::span(least))}},
                  std::array{Network::Message{previous, std::as_writable_bytes(std::span(heard))}});
    network_.wait();
    for (std::size_t i = 0; i < least.size(); ++i) least[i] = std::min(least[i], heard[i]);
  }
  return node_.least(least);
}

// Each of n nodes owns an nth of the gradients. A node of L ranks sends every other node L rows of that node's share,
// and the result of its own: (L + 1) (n - 1) / n of the gradients. A ring of N ranks sends 2 (N - 1) / N on each link.
double traffic_over_ring(const RankPlaces& places) {
  const Count nodes = std::ssize(places.nodes);
  if (nodes == 1) return 0;
  const Count ranks = std::ssize(places.of_rank);
  const Count largest = std::ssize(std::ranges::max(places.nodes, {}, &std::vector<int>::size));
  return static_cast<double>((largest + 1) * (nodes - 1) * ranks) / static_cast<double>(2 * nodes * (ranks - 1));
}

}  // namespace tutti
