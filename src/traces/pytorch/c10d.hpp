#pragma once

#include <span>

#include "base/warnings.hpp"
#include "io/fields.hpp"
#include "traces/trace.hpp"

// What the profiler, execution traces and the flight recorder share: PyTorch's process groups and c10d:: operators.

namespace tutti::pytorch {

/// One argument of an operator, as far as the trace shows it.
struct Argument {
  Count elems = unlisted;  ///< Of a tensor, or of all tensors of a list.
  std::optional<DType> dtype;
  Count number = unlisted;
  std::vector<Count> numbers;
};

/// The call that an operator such as c10d::allreduce_ makes, without its group.
TraceEntry c10d_call(Collective op, std::span<const Argument> arguments, RankTrace& part);

struct NamedCall {
  std::optional<Collective> op;
  bool is_unknown = false;  ///< The name may hide traffic.
};

/// What the name of an operator, a record or an annotation stands for.
NamedCall call_of_name(std::string_view name);
/// The same, with a warning of an unknown name.
std::optional<Collective> op_of_name(std::string_view name, const RankTrace& part, Warnings& warnings);

/// Elements of a shape, or of a list of shapes.
Count elems_of_shapes(const Value& shapes, const Place& place);

/// Records what is known of a group. Members that are not `size` many were shortened, and are passed over.
std::uint32_t note_group(RankTrace& part, std::string_view name, std::string_view description, Count size,
                         std::vector<Count> members);

/// The same from an item of pg_config.
void declare_group(RankTrace& part, const Fields& config);

/// Members from a first rank and a stride; empty if the stride is not known.
std::vector<Count> strided_members(Count first, Count stride, Count size);

/// Gives calls a group where the trace names none, as with Gloo: the only one that can be meant, or else one whose
/// `lack` asks for it.
class GroupGuesser {
 public:
  explicit GroupGuesser(RankTrace& part);
  std::uint32_t group_of(const TraceEntry& call);

 private:
  RankTrace& part_;
  std::vector<std::uint32_t> distinct_;  ///< The first of each set of members.
};

}  // namespace tutti::pytorch
