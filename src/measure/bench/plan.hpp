#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/collective.hpp"
#include "cluster/cluster.hpp"
#include "device/device.hpp"
#include "numeric/arithmetic.hpp"

namespace tutti {

/// Something that bench can time.
struct BenchOp {
  enum class Form : std::uint8_t { even, uneven, ring, incast, multicast, one_pair, all_pairs, matmul, embedding };

  std::string_view name;
  Form form = Form::even;
  Collective collective = Collective::send;

  bool is_compute() const { return form == Form::matmul || form == Form::embedding; }
  bool is_pair() const { return form == Form::one_pair || form == Form::all_pairs; }
  bool is_fan() const { return form == Form::incast || form == Form::multicast; }
  bool has_root() const { return is_fan() || tutti::has_root(collective); }
};

std::span<const BenchOp> bench_ops();

/// Also knows the names of nccl-tests and PARAM: alltoallv, all_reduce_perf, all_gather_base, gemm.
const BenchOp* find_bench_op(std::string_view name);

/// Ranks for which the rule gives the same number form a group.
struct GroupSplit {
  enum class Rule : std::uint8_t { whole, node, rail, bit_and, bit_or, modulo, quotient };

  Rule rule = Rule::whole;
  Count operand = 1;
};

/// "node", "rail", or as NCCL_TESTS_SPLIT has it: "MOD 8", "/8", "AND 0x7", "|0b11".
std::optional<GroupSplit> parse_split(std::string_view text);

/// In the order of their first ranks.
std::vector<std::vector<Count>> split_ranks(const GroupSplit& split, std::span<const std::string> hosts);

/// Which rank's time is the group's. In the order of nccl-tests' -a.
enum class OverRanks : std::uint8_t { first, mean, min, max };

struct BenchTiming {
  Count warmups = 5;
  Count iterations = 20;
  Count calls_per_iteration = 1;
  bool blocking = false;     ///< Line the ranks up before each iteration, and wait for it.
  Count graph_launches = 0;  ///< If positive, capture the iterations once and launch that so often.
  OverRanks over_ranks = OverRanks::max;
};

struct ComputeShape {
  Matmul matmul{1024, 1024, 1024, 1, DType::fp32};
  EmbeddingLookup embedding{.rows = 100'000, .width = 128, .bags = 512, .rows_per_bag = 20};
  Count repeats = 1;
};

struct BenchPlan {
  std::vector<const BenchOp*> ops;
  std::vector<Count> sizes_bytes;
  std::vector<DType> dtypes{DType::fp32};
  std::vector<ReduceOp> reductions{ReduceOp::sum};
  std::vector<Count> roots{0};  ///< Empty: every member in turn.
  std::vector<Count> weights;   ///< Of the members' shares in uneven calls. Empty: 1, 2, 3 and so on.
  BenchTiming timing;
  Count cycles = 1;
  Count checks = 1;  ///< Untimed calls whose data is verified.
  bool in_place = false;
  GroupSplit split;

  std::vector<Count> sources;       ///< Of pairs, or of an incast. Empty: the usual ones.
  std::vector<Count> destinations;  ///< Of pairs, or of a multicast.
  Count window = 0;                 ///< 0: as many messages as make 64 MiB, from 2 to 64.

  const BenchOp* beside = nullptr;
  std::optional<Count> beside_bytes;  ///< By default the size of the call itself.
  std::optional<GroupSplit> beside_split;
  ComputeShape compute;

  std::vector<Count> bits{32};  ///< Fewer than 32 quantise.
  Count quantisation_block = 256;

  const Cluster* cluster = nullptr;
};

/// Differs between plans that would issue different calls.
std::string fingerprint_of(const BenchPlan& plan);

}  // namespace tutti
