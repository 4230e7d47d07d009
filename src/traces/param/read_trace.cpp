#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "io/fields.hpp"
#include "io/json_reader.hpp"
#include "io/limits.hpp"
#include "logs/op_names.hpp"
#include "traces/readers.hpp"

namespace tutti {
namespace {

class ParamReader {
 public:
  explicit ParamReader(std::string_view source) { part_.source = source; }

  void take(const Fields& record) {
    const std::string name = lower(record.text("comms"));
    if (name.empty()) return compute(record);
    part_.least_world = std::max(part_.least_world, record.count_or("world_size", limits::ranks, 0));
    if (name == "init") return declare_group(record);
    if (name == "wait") return part_.add_wait(request_of(record));
    if (name == "batch_isend_irecv") return flush_batch(record);
    const std::optional<Collective> op = find_foreign_collective(name);
    if (!op) record.place().reject(fmt::format("comms is \"{:.40}\", which is no operation", name));
    const TraceEntry call = call_of(*op, record);
    const bool batched = is_point_to_point(*op) && parse_bool(record.text("use_batch")).value_or(false);
    if (batched) {
      batch_.push_back(call);
    } else {
      part_.entries.push_back(call);
    }
  }

  RankTrace finish(const Place& end) {
    if (!batch_.empty()) end.reject("calls with use_batch are not followed by batch_isend_irecv");
    part_.block_unawaited_calls();
    return std::move(part_);
  }

 private:
  static constexpr Count largest_dimension = Count{1} << 32;

  static DType dtype_of(const Fields& record) {
    const std::optional<DType> dtype = find_foreign_dtype(record.text("dtype"));
    if (!dtype)
      record.place().reject(fmt::format("dtype is \"{:.40}\", which is no element type", record.text("dtype")));
    return *dtype;
  }

  /// `req` may be any value, or a list that begins with one.
  Count request_of(const Fields& record) {
    const Value* request = record.find("req");
    if (request == nullptr) return unlisted;
    const Value& number = request->is_array() && !request->as_array().empty() ? request->as_array()[0] : *request;
    return requests_.try_emplace(number.to_text(), std::ssize(requests_)).first->second;
  }

  std::uint32_t group_of(const Fields& record) {
    if (record.find("pg_id") == nullptr) return part_.world_group();
    const std::uint32_t index = part_.group(record.text("pg_id"));
    TraceGroup& group = part_.groups[index];
    group.size = record.count_or("world_size", limits::ranks, group.size);
    group.everyone = group.id == "0" && group.size == 0;
    return index;
  }

  void declare_group(const Fields& record) {
    const std::uint32_t index = group_of(record);
    part_.groups[index].members = record.counts("global_ranks", limits::ranks - 1);
  }

  TraceEntry call_of(Collective op, const Fields& record) {
    TraceEntry call{.op = op, .group = group_of(record), .request = request_of(record)};
    const Value::Array& markers = record.items("markers");
    call.label = part_.keep(markers.empty() ? record.text("marker_stack") : markers.back().to_text());
    const double latency_us = record.amount_or("global_latency_us", -1);
    if (latency_us >= 0) call.seconds = latency_us / 1e6;
    if (op == Collective::barrier) return call;
    call.dtype = dtype_of(record);
    call.in_elems = record.count("in_msg_size", limits::call_bytes);
    call.out_elems = record.count("out_msg_size", limits::call_bytes);
    if (op == Collective::all_to_all) {
      part_.set_splits(call, record.counts("in_split", limits::call_bytes),
                       record.counts("out_split", limits::call_bytes));
    }
    const bool sends = op == Collective::send;
    call.peer = record.count_or(is_point_to_point(op) ? (sends ? "dst_rank" : "src_rank") : "root", limits::ranks - 1,
                                unlisted);
    if (call.peer != unlisted) call.peer_is = TraceEntry::Peer::rank;
    if (is_point_to_point(op)) {
      part_.rank = record.count_or(sends ? "src_rank" : "dst_rank", limits::ranks - 1, part_.rank);
      part_.least_world = std::max({part_.least_world, part_.rank + 1, call.peer + 1});
    }
    return call;
  }

  void flush_batch(const Fields& record) {
    const Count request = request_of(record);
    for (TraceEntry& call : batch_) {
      call.request = request;
      call.batch_continues = &call != &batch_.back();
      part_.entries.push_back(call);
    }
    batch_.clear();
  }

  void compute(const Fields& record) {
    const std::string kind = lower(record.text("compute"));
    const auto size = [&](std::string_view key) { return record.count(key, largest_dimension); };
    if (kind == "gemm") {
      const bool square = record.find("mm_dim") != nullptr;
      part_.add_kernel(kind, Matmul{.m = size(square ? "mm_dim" : "mm0_dim0"),
                                    .n = size(square ? "mm_dim" : "mm1_dim1"),
                                    .k = size(square ? "mm_dim" : "mm0_dim1"),
                                    .batch = record.count_or("count", largest_dimension, 1),
                                    .dtype = dtype_of(record)});
    } else if (kind == "emb_lookup") {
      const Count bytes =
          checked_product(part_.source, {size("batch_size"), size("num_emb_tables"), size("bag_size"), size("emb_dim"),
                                         bytes_of(DType::fp32), record.count_or("count", largest_dimension, 1)});
      part_.add_kernel(kind, ElementwiseKernel{.bytes = bytes});
    } else {
      record.place().reject("an entry needs \"comms\", or \"compute\" with gemm or emb_lookup");
    }
  }

  RankTrace part_;
  std::vector<TraceEntry> batch_;
  std::map<std::string, Count> requests_;
};

}  // namespace

Parts read_param_trace(Input& input, const ImportOptions& /*options*/, Warnings& /*warnings*/) {
  ParamReader reader(input.source());
  const auto take = [&](const Value& record, const Place& place) { reader.take(Fields(record, place)); };
  const Place end =
      read_json(input, [&](const JsonNode& root) { root.items([&](const JsonNode& record) { record.whole(take); }); });
  return one_part(reader.finish(end));
}

}  // namespace tutti
