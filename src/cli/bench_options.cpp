#include "cli/bench_options.hpp"

#include <algorithm>
#include <cstdlib>

#include "api/option_groups.hpp"
#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"
#include "transport/launch/launcher.hpp"
#include "transport/ranks.hpp"

namespace tutti {
namespace bench_flags {
namespace {

using Form = BenchOp::Form;
constexpr auto value = OptionSpec::Kind::value;
constexpr Count most_repeats = 1'000'000'000;
constexpr Count most_bytes = Count{1} << 44;
constexpr Count most_side = Count{1} << 20;

constexpr OptionSpec what_specs[] = {
    {"op", "OP",
     "One or several, with commas: all_reduce (default), all_gather, reduce_scatter, all_to_all, those three with _v, "
     "broadcast, reduce, gather, scatter, sendrecv, barrier, incast, multicast, pt2pt, pairwise, matmul, embedding",
     OptionSpec::Kind::positional},
    {"collective", "OP", "The same as a flag", value, "--collectives,--pt2pt"},
    {"dtype", "TYPES", "Element types, or all (default fp32)", value, "-d,--datatype,--data-types,--data-type"},
    {"reduction", "OPS", "sum (default), prod, min, max, avg, or all", value, "-o"},
    {"root", "N", "Positions in the group, or all (default 0)", value, "-r"},
    {"weights", "N,N", "The members' shares of an uneven call (default 1,2,3,...)"},
    {"in_place", "", "Also time each call in place", OptionSpec::Kind::toggle},
    {"split", "RULE", "Groups that run at once: node, rail, or \"MOD 8\" with AND, OR, MOD or DIV"},
    {"multi_comms", "K", "The same as --split \"MOD K\""},
};

constexpr OptionSpec size_specs[] = {
    {"min_bytes", "SIZE", "The first size; K, M and G are binary (default 8)", value, "-b,--b,--minbytes"},
    {"max_bytes", "SIZE", "The last size (default 32M)", value, "-e,--e,--maxbytes"},
    {"step_factor", "N", "Multiply the size by this (default 2)", value, "-f,--f,--stepfactor"},
    {"step_bytes", "SIZE", "Add this to the size instead", value, "-i,--sb,--stepbytes"},
    {"sizes", "SIZES", "A list instead", value, "--ss"},
};

constexpr OptionSpec timing_specs[] = {
    {"iterations", "N", "Timed iterations (default 20)", value, "-n,--n,--iters"},
    {"warmups", "N", "Iterations before those (default 5)", value, "-w,--w,--warmup_iters"},
    {"calls_per_iteration", "N", "Calls in each (default 1)", value, "-m,--agg_iters,--num-coll"},
    {"blocking", "0|1", "1: line the ranks up before each iteration and wait for it (default 0)", value, "-z,--z"},
    {"checks", "N", "Untimed calls whose data is verified (default 1)", value, "-c,--c,--check"},
    {"average", "WHICH", "The time over ranks: first, mean, min or max (default), or 0 to 3", value, "-a"},
    {"cycles", "N", "Go through all sizes this often (default 1)", value, "-N,--run_cycles"},
    {"graph_launches", "N", "Capture the iterations as a CUDA graph, and launch it N times", value, "-G,--cudagraph"},
    {"min_busbw", "GB/S", "Fail if the average bus bandwidth is below 90% of this"},
};

constexpr OptionSpec pair_specs[] = {
    {"src_ranks", "N,N", "The senders of pt2pt, pairwise or incast"},
    {"dst_ranks", "N,N", "The receivers of pt2pt, pairwise or multicast"},
    {"window", "N", "Messages in a row for a pair's bandwidth (default: 64M of them, from 2 to 64)"},
};

constexpr OptionSpec beside_specs[] = {
    {"beside", "OP", "A collective, matmul or embedding to run at the same time", value, "--collective-pair,--kernel"},
    {"beside_bytes", "SIZE", "That collective's size (default: the same)", value, "--ssp"},
    {"beside_split", "RULE", "Its groups (default: the same)"},
    {"matmul", "M,N,K", "The GEMM's shape, or one side for a square (default 1024)", value, "--mm-dim"},
    {"matmul_dtype", "TYPE", "Its type (default fp32)", value, "--comp-data-type"},
    {"embedding_rows", "N", "The table's rows (default 100000)", value, "--num-embs"},
    {"embedding_width", "N", "Its width (default 128)", value, "--emb-dim"},
    {"bags", "N", "Sums in a look-up (default 512)", value, "--batch-size"},
    {"bag_size", "N", "Rows in each sum (default 20)"},
    {"compute_repeats", "N", "GEMMs or look-ups in an iteration (default 1)", value, "--num-compute"},
    {"bits", "N,N", "Send all_reduce or all_to_all in 32, 16, 8, 4 or 2 bits", value, "--bitwidth"},
    {"block_elements", "N", "Values that share a scale at 8 bits or fewer (default 256)", value,
     "--quant-a2a-embedding-dim"},
};

std::vector<OptionSpec> running_specs() {
  std::vector<OptionSpec> specs(running_option_specs().begin(), running_option_specs().end());
  for (OptionSpec& spec : specs) {
    if (spec.name == "timeout") spec.aliases = "-T";
    if (spec.name == "transport") spec.aliases = "--backend";
  }
  specs.push_back({"ngpus", "N", "Without a launcher, the same as --ranks", value, "-g"});
  specs.push_back({"nthreads", "N", "Multiplies -g", value, "-t"});
  return specs;
}

bool says_all(const Options& options, std::string_view name) { return lower(options.text(name).value_or("")) == "all"; }

// `find` gives something that is false for a word that it does not know.
template <typename Item>
std::vector<Item> read_list(const Options& options, std::string_view name, const auto& find, std::string_view rule) {
  std::vector<Item> items;
  for (const std::string_view word : split(*options.text(name), ',')) {
    const auto found = find(trim(word));
    if (!found) options.reject(name, rule);
    items.push_back(*found);
  }
  return items;
}

std::vector<const BenchOp*> read_ops(const Options& options, std::string_view name, std::string_view text) {
  std::vector<const BenchOp*> ops;
  for (const std::string_view word : split(text, ',')) {
    if (ops.emplace_back(find_bench_op(word)) != nullptr) continue;
    std::vector<std::string_view> names;
    for (const BenchOp& op : bench_ops()) names.push_back(op.name);
    const std::string_view nearest = nearest_word(word, names);
    const std::string advice =
        nearest.empty() ? "there are " + join(names, ", ") : fmt::format("did you mean {}?", nearest);
    if (name == "op") fail("{}: unknown operation; {}", shell_quote(word), advice);
    options.reject(name, "unknown operation; " + advice);
  }
  return ops;
}

void refuse_unless(bool applies, const Options& options, std::initializer_list<std::string_view> names,
                   std::string_view rule) {
  for (const std::string_view name : names) {
    if (!applies && options.has(name)) options.reject(name, rule);
  }
}

std::optional<Count> read_size(const Options& options, std::string_view name) {
  const std::optional<Count> bytes = options.bytes(name);
  if (bytes > most_bytes) options.reject(name, "must be at most 16T");
  return bytes;
}

std::vector<Count> read_sizes(const Options& options) {
  constexpr std::size_t most_sizes = 100'000;
  if (options.has("sizes")) {
    refuse_unless(false, options, {"min_bytes", "max_bytes", "step_factor", "step_bytes"}, "cannot go with --sizes");
    const auto parse = [](std::string_view word) {
      const std::optional<Count> bytes = parse_bytes(word);
      return bytes >= 0 && bytes <= most_bytes ? bytes : std::nullopt;
    };
    return read_list<Count>(options, "sizes", parse, "must list sizes up to 16T, such as 8,64K,1G");
  }
  const std::optional<Count> asked_last = read_size(options, "max_bytes");
  const Count first = read_size(options, "min_bytes").value_or(std::min<Count>(8, asked_last.value_or(8)));
  const Count last = asked_last.value_or(std::max(first, 32 * mib));
  if (first > last) options.reject("min_bytes", fmt::format("is above the last size, {}", last));
  const Count factor = options.count("step_factor", 1, 1 << 16).value_or(options.has("step_bytes") ? 1 : 2);
  refuse_unless(factor == 1, options, {"step_bytes"}, "cannot go with a --step-factor above 1");
  const Count step = read_size(options, "step_bytes").value_or(mib);
  if (step == 0) options.reject("step_bytes", "must be at least 1");
  std::vector<Count> sizes;
  for (Count size = first; size <= last; size = factor > 1 ? std::max<Count>(1, size * factor) : size + step) {
    if (sizes.size() == most_sizes)
      fail("from {} to {} bytes in steps of {} is more than {} sizes", first, last, step, most_sizes);
    sizes.push_back(size);
  }
  return sizes;
}

void read_data(const Options& options, BenchPlan& plan) {
  using enum DType;
  using enum ReduceOp;
  if (says_all(options, "dtype")) {
    plan.dtypes = {int8, uint8, int32, uint32, int64, uint64, fp16, fp32, fp64, bf16};
  } else if (options.has("dtype")) {
    plan.dtypes =
        read_list<DType>(options, "dtype", find_dtype, "must list element types, such as fp32,bf16, or be all");
  }
  if (says_all(options, "reduction")) {
    plan.reductions = {sum, prod, max, min, avg};
  } else if (options.has("reduction")) {
    plan.reductions =
        read_list<ReduceOp>(options, "reduction", find_reduce_op, "must be sum, prod, min, max, avg or all");
  }
  if (options.has("root")) plan.roots = says_all(options, "root") ? std::vector<Count>{} : options.counts("root", 0);
  plan.weights = options.counts("weights", 0, 1 << 16);
  if (options.has("weights") && std::ranges::max(plan.weights) == 0) options.reject("weights", "cannot all be 0");
}

BenchTiming read_timing(const Options& options) {
  constexpr std::string_view averages[] = {"first", "mean", "min", "max", "0", "1", "2", "3"};
  BenchTiming timing;
  timing.iterations = options.count("iterations", 1, most_repeats).value_or(timing.iterations);
  timing.warmups = options.count("warmups", 0, most_repeats).value_or(timing.warmups);
  timing.calls_per_iteration = options.count("calls_per_iteration", 1, most_repeats).value_or(1);
  timing.blocking = options.count("blocking", 0, 1).value_or(0) == 1;
  timing.graph_launches = options.count("graph_launches", 0, most_repeats).value_or(0);
  timing.over_ranks = static_cast<OverRanks>(options.choice("average", averages).value_or(3) % 4);
  return timing;
}

std::optional<GroupSplit> read_split(const Options& options, std::string_view name) {
  if (!options.has(name)) return std::nullopt;
  if (const auto rule = parse_split(*options.text(name))) return rule;
  options.reject(name, "must be node, rail, or AND, OR, MOD or DIV with a number, such as \"MOD 8\"");
}

ComputeShape read_compute(const Options& options) {
  ComputeShape shape;
  std::vector<Count> sides = options.counts("matmul", 1, most_side);
  if (sides.size() == 1) sides.resize(3, sides.front());
  if (!sides.empty() && sides.size() != 3) options.reject("matmul", "must be one side, or M,N,K");
  if (!sides.empty()) shape.matmul = {sides[0], sides[1], sides[2]};
  shape.matmul.dtype = options.dtype("matmul_dtype").value_or(DType::fp32);
  EmbeddingLookup& lookup = shape.embedding;
  lookup = {.rows = options.count("embedding_rows").value_or(lookup.rows),
            .width = options.count("embedding_width", 1, most_side).value_or(lookup.width),
            .bags = options.count("bags", 1, most_side).value_or(lookup.bags),
            .rows_per_bag = options.count("bag_size", 1, most_side).value_or(lookup.rows_per_bag)};
  shape.repeats = options.count("compute_repeats", 1, most_side).value_or(1);
  return shape;
}

void read_beside(const Options& options, BenchPlan& plan) {
  if (const auto text = options.text("beside")) {
    const std::vector<const BenchOp*> ops = read_ops(options, "beside", *text);
    if (ops.size() > 1 || ops.front()->is_pair())
      options.reject("beside", "must be one collective, matmul or embedding");
    plan.beside = ops.front();
  }
  plan.beside_bytes = read_size(options, "beside_bytes");
  plan.beside_split = read_split(options, "beside_split");
  plan.compute = read_compute(options);
  if (options.has("bits")) plan.bits = options.counts("bits");
  for (const Count bits : plan.bits) {
    if (bits < 2 || 32 % bits != 0) options.reject("bits", "must list 32, 16, 8, 4 or 2");
  }
  plan.quantisation_block = options.count("block_elements", 1, most_side).value_or(plan.quantisation_block);
}

void check_ends(const Options& options, const BenchPlan& plan) {
  const BenchOp& op = *plan.ops.front();
  const bool alone = plan.ops.size() == 1 && plan.beside == nullptr;
  refuse_unless(alone && (op.is_pair() || op.form == Form::incast), options, {"src_ranks"},
                "is for pt2pt, pairwise or incast, each by itself");
  refuse_unless(alone && (op.is_pair() || op.form == Form::multicast), options, {"dst_ranks"},
                "is for pt2pt, pairwise or multicast, each by itself");
  refuse_unless(op.is_pair(), options, {"window"}, "is for pt2pt and pairwise");
  const bool named = !plan.sources.empty() || !plan.destinations.empty();
  refuse_unless(!named && !op.is_pair(), options, {"split", "multi_comms"}, "cannot go with pairs or named ranks");
  if (std::ranges::any_of(plan.ops, &BenchOp::is_pair) && !alone) fail("pt2pt and pairwise each run by themselves");
  if (op.is_fan() && named && plan.roots.size() != 1) options.reject("root", "must be one rank where ranks are named");
  if (op.is_pair() && plan.sources.size() != plan.destinations.size()) {
    fail("--src-ranks names {} ranks and --dst-ranks {}; each source needs a destination", plan.sources.size(),
         plan.destinations.size());
  }
}

void check_combination(const Options& options, const BenchPlan& plan) {
  const auto any_is = [&](Form form) {
    return std::ranges::count(plan.ops, form, &BenchOp::form) > 0 ||
           (plan.beside != nullptr && plan.beside->form == form);
  };
  const bool computes = std::ranges::any_of(plan.ops, &BenchOp::is_compute);
  const bool quantises = std::ranges::min(plan.bits) < 32;
  const bool own_loop = quantises || plan.beside != nullptr;
  refuse_unless(any_is(Form::uneven), options, {"weights"}, "is for all_gather_v, reduce_scatter_v and all_to_all_v");
  refuse_unless(any_is(Form::matmul), options, {"matmul", "matmul_dtype"}, "needs matmul as the operation or --beside");
  refuse_unless(!std::ranges::all_of(plan.ops, &BenchOp::is_compute), options, {"dtype"},
                "is for messages; a GEMM's type is --matmul-dtype, and a look-up's is fp32");
  refuse_unless(any_is(Form::embedding), options, {"embedding_rows", "embedding_width", "bags", "bag_size"},
                "needs embedding as the operation or --beside");
  refuse_unless(any_is(Form::matmul) || any_is(Form::embedding), options, {"compute_repeats"},
                "needs matmul or embedding");
  refuse_unless(plan.beside != nullptr && !plan.beside->is_compute(), options, {"beside_bytes", "beside_split"},
                "needs a collective as --beside");
  refuse_unless(!computes && !quantises, options, {"beside"},
                "cannot go with --bits, or with compute as the operation");
  refuse_unless(quantises, options, {"block_elements"}, "needs --bits");
  refuse_unless(!own_loop, options, {"calls_per_iteration", "graph_launches"}, "cannot go with --beside or --bits");
  if (plan.in_place && (own_loop || computes || plan.ops.front()->is_pair())) {
    fail("--in-place and --format nccl-tests are for plain collectives, not for pairs, compute, --beside or --bits");
  }
  const auto quantisable = [](const BenchOp* op) { return op->name == "all_reduce" || op->name == "all_to_all"; };
  if (quantises && (!std::ranges::all_of(plan.ops, quantisable) || plan.dtypes != std::vector{DType::fp32} ||
                    plan.reductions != std::vector{ReduceOp::sum})) {
    options.reject("bits", "is for all_reduce with sum, and all_to_all, of fp32");
  }
}

// nccl-tests multiplies the launcher's processes by -g and -t. Here a process has one device.
void adopt_devices_as_ranks(Options& options, Warnings& warnings) {
  if (!options.has("ngpus") && !options.has("nthreads")) return;
  const Count local = options.count("ngpus", 1, 1024).value_or(1) * options.count("nthreads", 1, 1024).value_or(1);
  const std::optional<Launch> launch = find_launch(process_environment);
  const bool started_by_others = launch && launch->size > 1 && process_environment("TUTTI_SUPERVISED").empty();
  if (local > 1 && started_by_others) {
    fail("-g or -t above 1: each rank has one device, so have {} start {} ranks and not {}, with -g 1",
         launch->launcher, local * launch->size, launch->size);
  }
  if (local > 1 && options.has("ranks"))
    options.reject("ranks", "cannot go with -g or -t above 1: each rank has one device");
  if (local > 1 || (!launch && !options.has("ranks"))) options.set("ranks", std::to_string(local), "-g");
  if (options.has("ngpus") && !options.has("transport"))
    warnings.add("-g does not choose GPUs: these times are for host memory; add --transport nccl");
}

}  // namespace
}  // namespace bench_flags

api::OptionGroups bench_option_groups() {
  using namespace bench_flags;
  static const std::vector<OptionSpec> running = running_specs();
  return {{"What", what_specs},
          {"Sizes", size_specs},
          {"Timing", timing_specs},
          {"Pairs", pair_specs},
          {"Overlap and quantisation", beside_specs},
          {"Running", running},
          api::cluster_option_group()};
}

Options with_nccl_tests_conventions(Options options, Warnings& warnings) {
  for (const char* variable : {"NCCL_TESTS_DEVICE", "NCCL_TESTS_ALLTOALLV_MATRIX_FILE"}) {
    if (std::getenv(variable) != nullptr) warnings.add(fmt::format("{} is set, but tutti does not read it", variable));
  }
  const auto adopt = [&](const char* variable, std::string_view name, const std::string& prefix) {
    const char* text = std::getenv(variable);
    if (text != nullptr && *text != '\0' && !options.has(name)) options.set(name, prefix + text, variable);
  };
  if (!options.has("multi_comms")) {
    adopt("NCCL_TESTS_SPLIT_MASK", "split", "AND ");
    adopt("NCCL_TESTS_SPLIT", "split", "");
  }
  adopt("NCCL_TESTS_MIN_BW", "min_busbw", "");
  bench_flags::adopt_devices_as_ranks(options, warnings);
  return options;
}

BenchPlan read_bench_plan(const Options& options) {
  using namespace bench_flags;
  refuse_unless(!options.has("op"), options, {"collective"}, "the operation is already named");
  refuse_unless(!options.has("split"), options, {"multi_comms"}, "cannot go with --split");
  const std::string_view op_option = options.has("collective") ? "collective" : "op";
  BenchPlan plan{.ops = read_ops(options, op_option, options.text(op_option).value_or("all_reduce")),
                 .sizes_bytes = read_sizes(options),
                 .timing = read_timing(options),
                 .cycles = options.count("cycles").value_or(1),
                 .checks = options.count("checks", 0).value_or(1),
                 .in_place = options.toggle("in_place").value_or(false) ||
                             lower(options.text("format").value_or("")) == "nccl-tests",
                 .split = read_split(options, "split").value_or(GroupSplit{}),
                 .sources = options.counts("src_ranks", 0),
                 .destinations = options.counts("dst_ranks", 0),
                 .window = options.count("window", 1, most_repeats).value_or(0)};
  if (const auto groups = options.count("multi_comms")) plan.split = {GroupSplit::Rule::modulo, *groups};
  if (plan.ops.front()->form == Form::one_pair && plan.sources.size() + plan.destinations.size() == 1) {
    if (plan.sources.empty()) plan.sources = {0};
    if (plan.destinations.empty()) plan.destinations = {1};
  }
  read_data(options, plan);
  read_beside(options, plan);
  check_ends(options, plan);
  check_combination(options, plan);
  return plan;
}

void warn_of_idle_options(const Options& options, const BenchPlan& plan, Warnings& warnings) {
  const auto warn_unless = [&](const auto& uses, std::initializer_list<std::string_view> names) {
    if (std::ranges::any_of(plan.ops, uses)) return;
    for (const std::string_view name : names) {
      if (options.has(name)) warnings.add(fmt::format("{} has no effect on {}", flag_of(name), plan.ops.front()->name));
    }
  };
  warn_unless([](const BenchOp* op) { return reduces(op->collective); }, {"reduction"});
  warn_unless(&BenchOp::has_root, {"root"});
  warn_unless([](const BenchOp* op) { return !op->is_compute() && op->collective != Collective::barrier; },
              {"dtype", "sizes", "min_bytes", "max_bytes", "step_factor", "step_bytes"});
  const BenchOp* beside = plan.beside;
  if (beside != nullptr && reduces(beside->collective) && plan.reductions != std::vector{ReduceOp::sum})
    warnings.add(fmt::format("the {} beside always sums, whatever --reduction says", beside->name));
  if (beside != nullptr && beside->has_root() && plan.roots != std::vector<Count>{0})
    warnings.add(fmt::format("the {} beside always has root 0, whatever --root says", beside->name));
  if ((beside != nullptr || std::ranges::min(plan.bits) < 32) && options.has("blocking") && !plan.timing.blocking)
    warnings.add("--blocking 0 has no effect with --beside or --bits: the ranks are lined up before each iteration");
}

}  // namespace tutti
