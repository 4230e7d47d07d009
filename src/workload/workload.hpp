#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/collective.hpp"
#include "cluster/kernel.hpp"
#include "cluster/token_routing.hpp"
#include "job/rank_grid.hpp"

// A workload is what the ranks' hosts issue, in order, with the streams that PyTorch gives NCCL:
//  - Kernels run one after another on the compute stream.
//  - Each group has a stream of its own, and unbatched sends and receives have one for each peer in the group.
//  - A call starts once the compute stream has reached it and the call before it on its stream has ended.
//  - A call without a slot is blocking: the compute stream waits for it at once. One posted to a slot runs beside
//    compute until a Wait on that slot. The end of a phase waits for everything.

namespace tutti {

using GroupId = std::uint32_t;
using BlockId = std::uint32_t;
using Slot = std::uint8_t;

inline constexpr BlockId no_block = ~BlockId{0};
inline constexpr std::uint32_t no_splits = ~std::uint32_t{0};
inline constexpr Slot no_slot = 255;
inline constexpr Slot slot_count = 64;

/// A communicator. A role gives each rank its own: the ranks that differ from it only along `axes`, in rising order.
/// An explicit group lists its members instead.
struct Group {
  std::string_view name;
  std::vector<Axis> axes;  ///< By rising stride.
  std::vector<Count> members;
  Count size = 1;
};

/// Elements for each member of the group, where they are uneven. Rank r uses row `rows.position(r)` of each matrix.
/// All-to-all has both; all-gather and gather have `recv`; reduce-scatter and scatter have `send`.
struct Splits {
  Axis rows;
  std::vector<std::vector<Count>> send;
  std::vector<std::vector<Count>> recv;
  /// In place of both, for an all-to-all along `rows` whose ranks route alike: what each of them sends to each member,
  /// or with `back` receives from it.
  std::vector<Count> for_member;
  bool back = false;
};

struct Comm {
  Collective op = Collective::barrier;
  DType dtype = DType::uint8;
  Slot slot = no_slot;
  Slot after = no_slot;          ///< Also starts after the calls posted to this slot, without holding up compute.
  bool batch_continues = false;  ///< The next operation is a send or receive of the same batch, with the same slot.
  bool buffered = false;         ///< A send that ends without waiting for its receive.
  /// The host issues it only just before the wait on its slot. It starts here because the host runs ahead of the device
  /// and the call does not wait for the compute stream. This bears only on the order in which calls are listed.
  bool issued_late = false;
  GroupId group = 0;
  std::uint32_t splits = no_splits;  ///< Index into Workload::splits, which then decides the element counts.
  /// The root's position in the group. For a send or receive, the peer's position less one's own, which wraps around.
  Count peer = 0;
  /// With splits, those of the rank that has most. A send has only these, a receive only out_elems.
  Count in_elems = 0;
  Count out_elems = 0;
  TokenRouting routing;  ///< Of an all-to-all that DeepEP or HybridEP makes.

  Count bytes() const { return (in_elems > out_elems ? in_elems : out_elems) * bytes_of(dtype); }
};

/// A copy between the device and the host's memory. It is posted and waited for as a call is.
struct Copy {
  GroupId stream = 0;  ///< A group of one, which names the direction and whose stream it runs on.
  Slot slot = no_slot;
  Slot after = no_slot;
  bool pinned = true;
  Count bytes = 0;
};

/// Holds the compute stream until all calls posted to the slot have ended. An empty slot does not hold it.
struct Wait {
  Slot slot = no_slot;
  bool host = false;  ///< The host waits too, as in reading a result, and loses its lead on the device.
};

enum class MemoryKind : std::uint8_t { weights, gradients, optimizer, activations, buffers, kv_cache };
inline constexpr std::size_t memory_kinds = 6;
std::string_view name_of(MemoryKind kind);

/// Memory allocated, or freed if negative. Set-up allocates what stays for the whole run; a step frees all that it
/// allocates. Of the host's memory only what set-up keeps is counted.
struct Memory {
  MemoryKind kind = MemoryKind::buffers;
  Count bytes = 0;
  bool on_host = false;
};

/// Runs a block, which comes earlier in Workload::blocks than the caller.
struct Repeat {
  BlockId block = no_block;
  Count times = 1;
};

struct Op {
  std::variant<Kernel, Comm, Wait, Memory, Repeat, Copy> action;
  std::string_view label;  ///< What it is for. Starts with "log:" for timers and logging.
  bool in_graph = false;   ///< A CUDA graph issues this kernel or call, so it costs the host nothing.
};

struct Block {
  std::string_view name;  ///< Shown on timelines if not empty: "forward", "backward".
  std::vector<Op> ops;
};

enum class Phase : std::uint8_t { init, step };
std::string_view name_of(Phase phase);

struct Program {
  BlockId init = no_block;
  BlockId step = no_block;  ///< One steady optimizer step.
  Count layers = 0;         ///< Transformer layers that its ranks hold; 0 if unknown.

  BlockId block_of(Phase phase) const { return phase == Phase::init ? init : step; }
};

/// What rates are computed from. Zero where a workload's source does not say.
struct JobFacts {
  Count parameters = 0;
  Count trained_parameters = 0;  ///< If some are frozen. Adapters count here, and not above.
  Count tokens_per_step = 0;
  double flops_per_step = 0;
  DType matmul_dtype = DType::bf16;
  bool nvfp4 = false;  ///< As in Matmul.
};

/// Labels and names are views of literals, or of text given to `keep`.
struct Workload {
  Count ranks = 1;
  /// Rank r runs programs[(r / program_stride) % programs.size()]: one for each pipeline stage, or for each rank.
  Count program_stride = 1;
  std::vector<Program> programs;
  std::vector<Block> blocks;
  std::vector<Group> groups;
  std::vector<Splits> splits;
  std::string framework;  ///< Empty if imported.
  JobFacts facts;

  Axis program_axis() const { return {program_stride, static_cast<Count>(programs.size())}; }
  const Program& program_of(Count rank) const { return programs[program_axis().position(rank)]; }

  GroupId add_role(std::string_view name, std::initializer_list<Axis> axes);
  GroupId add_role(std::string_view name, std::vector<Axis> axes);
  GroupId add_explicit_group(std::string_view name, std::vector<Count> members);

  /// A view that lasts as long as this workload or a copy of it. Equal texts are stored once.
  std::string_view keep(std::string_view text);

 private:
  struct Texts;
  std::shared_ptr<Texts> texts_;
};

}  // namespace tutti
