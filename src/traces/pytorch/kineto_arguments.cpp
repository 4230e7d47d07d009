#include "traces/pytorch/kineto_arguments.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "io/limits.hpp"
#include "logs/op_names.hpp"

namespace tutti::pytorch {
namespace {

std::uint32_t group_of_record(const Fields& record, RankTrace& part) {
  const Count size = record.count_or("Group size", limits::ranks, 0);
  const Count first = record.count_or("Global rank start", limits::ranks, unlisted);
  const Count stride = record.count_or("Global rank stride", limits::ranks, unlisted);
  std::string name = record.text("Process Group Name");
  if (name.empty()) name = fmt::format("size{}", size) + (stride > 0 ? fmt::format("-stride{}", stride) : "");
  if (const auto known = part.group_index.find(name); known != part.group_index.end()) {
    if (!part.groups[known->second].members.empty()) return known->second;
  }
  std::vector<Count> members = strided_members(first, stride, size);
  if (members.empty()) members = record.counts("Process Group Ranks", limits::ranks - 1);
  return note_group(part, name, record.text("Process Group Description"), size, std::move(members));
}

}  // namespace

std::vector<Argument> kineto_arguments(const Fields& event) {
  const Value::Array& types = event.items("Input type");
  const Value::Array& shapes = event.items("Input Dims");
  const Value::Array& values = event.items("Concrete Inputs");
  std::vector<Argument> arguments(std::min(types.size(), shapes.size()));
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const std::string type = types[i].to_text();
    const std::string value = i < values.size() ? values[i].to_text() : "";
    Argument& argument = arguments[i];
    if (type == "Scalar") {
      argument.number = parse_count(value).value_or(unlisted);
    } else if (type == "ScalarList") {
      if (!contains(value, "-")) argument.numbers = counts_in(value, "a split", limits::call_bytes, event.place());
    } else if (!type.empty()) {
      argument.dtype = find_foreign_dtype(type);
      if (argument.dtype || shapes[i] != Value::Array()) argument.elems = elems_of_shapes(shapes[i], event.place());
    }
  }
  return arguments;
}

TraceEntry call_of_record(Collective op, const Fields& record, RankTrace& part) {
  TraceEntry call{.op = op, .group = group_of_record(record, part), .label = part.keep(record.text("Collective name"))};
  if (op != Collective::barrier) {
    const std::optional<DType> dtype = find_foreign_dtype(record.text("dtype"));
    if (!dtype)
      record.place().reject(fmt::format("dtype is \"{:.40}\", which is no element type", record.text("dtype")));
    call.dtype = *dtype;
    call.in_elems = record.count_or("In msg nelems", limits::call_bytes, unlisted);
    call.out_elems = record.count_or("Out msg nelems", limits::call_bytes, unlisted);
  }
  if (op == Collective::all_to_all) {
    part.set_splits(call, record.counts("In split size", limits::call_bytes),
                    record.counts("Out split size", limits::call_bytes));
  }
  if (is_point_to_point(op)) {
    call.peer = record.count_or(op == Collective::send ? "Dst Rank" : "Src Rank", limits::ranks, unlisted);
    if (call.peer != unlisted) call.peer_is = TraceEntry::Peer::rank;
  } else {
    call.sequence = record.count_or("Seq", std::numeric_limits<Count>::max(), unlisted);
  }
  return call;
}

bool is_gemm_operator(std::string_view name) {
  return name == "aten::mm" || name == "aten::addmm" || name == "aten::bmm" || name == "aten::baddbmm" ||
         name == "aten::_scaled_mm";
}

std::optional<Matmul> gemm_of_operator(std::string_view name, const Fields& event) {
  const std::size_t first = contains(name, "add") ? 1 : 0;  // What is added comes before the two factors.
  const Value::Array& types = event.items("Input type");
  const Value::Array& shapes = event.items("Input Dims");
  if (std::min(types.size(), shapes.size()) < first + 2) return std::nullopt;
  const std::vector<Count> left = counts_in(shapes[first], "a dimension", limits::call_bytes, event.place());
  const std::vector<Count> right = counts_in(shapes[first + 1], "a dimension", limits::call_bytes, event.place());
  const std::optional<DType> dtype = find_foreign_dtype(types[first].to_text());
  if (!dtype || left.size() < 2 || right.size() != left.size()) return std::nullopt;
  if (elems_of_shapes(shapes[first], event.place()) == 0 || elems_of_shapes(shapes[first + 1], event.place()) == 0)
    return std::nullopt;
  return Matmul{.m = left[left.size() - 2],
                .n = right.back(),
                .k = left.back(),
                .batch = left.size() > 2 ? left[0] : 1,
                .dtype = *dtype};
}

}  // namespace tutti::pytorch
