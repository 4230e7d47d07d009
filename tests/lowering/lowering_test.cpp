#include "lowering/lowering.hpp"

#include <gmock/gmock.h>

#include <array>
#include <numeric>
#include <random>

#include "modules/counts.hpp"
#include "modules/megatron.hpp"
#include "modules/nanotron.hpp"
#include "modules/rewrites.hpp"
#include "modules/split_rules.hpp"
#include "modules/transformers.hpp"
#include "parallel/experts/dispatchers.hpp"
#include "parallel/optimizer.hpp"
#include "support/small_models.hpp"
#include "workload/check.hpp"
#include "workload/flat.hpp"

namespace tutti {
namespace {

using ::testing::ElementsAre;
using Exchange = op::ContextExchange;

constexpr Count seq = 64;
constexpr Count batch = 3;
constexpr Count hidden = 96;
constexpr Count heads = 8;
constexpr Count sbh = seq * batch * hidden;

/// What a block does when it runs once.
struct Tally {
  double flops = 0;
  Count moved_bytes = 0;
  Count held_bytes = 0;
  Count peak_bytes = 0;
  std::uint64_t open_slots = 0;
  std::vector<std::string> calls;  ///< "all_gather 100>200"
};

void add_kernel(Tally& tally, const Kernel& kernel) {
  if (const auto* gemm = std::get_if<Matmul>(&kernel)) {
    tally.flops += 2 * static_cast<double>(gemm->m * gemm->n * gemm->k * gemm->batch);
  } else if (const auto* shape = std::get_if<Attention>(&kernel)) {
    const Count pairs = shape->heads * shape->queries * shape->keys;
    tally.flops +=
        (shape->backward ? 4 : 2) * shape->visible * static_cast<double>(pairs * (shape->qk_dim + shape->v_dim));
  } else if (const auto* pass = std::get_if<ElementwiseKernel>(&kernel)) {
    tally.moved_bytes += pass->bytes;
  } else if (!std::holds_alternative<HostOperations>(kernel)) {
    tally.moved_bytes += std::get<OptimizerKernel>(kernel).bytes;
  }
}

Tally tally_of(const Workload& workload, BlockId block) {
  Tally tally;
  OpCursor cursor(workload, block);
  while (const Op* op = cursor.next()) {
    if (const auto* kernel = std::get_if<Kernel>(&op->action)) {
      add_kernel(tally, *kernel);
    } else if (const auto* memory = std::get_if<Memory>(&op->action)) {
      tally.held_bytes += memory->bytes;
      tally.peak_bytes = std::max(tally.peak_bytes, tally.held_bytes);
    } else if (const auto* call = std::get_if<Comm>(&op->action)) {
      if (call->slot != no_slot) tally.open_slots |= std::uint64_t{1} << call->slot;
      tally.calls.push_back(std::string(name_of(call->op)) + " " + std::to_string(call->in_elems) + ">" +
                            std::to_string(call->out_elems));
    } else if (const Slot slot = std::get<Wait>(op->action).slot; slot != no_slot) {
      tally.open_slots &= ~(std::uint64_t{1} << slot);
    }
  }
  return tally;
}

enum class CodeBase : std::uint8_t { megatron, transformers, nanotron };

/// A small model on one stage, by default as Megatron runs it with Transformer Engine.
struct Stage {
  explicit Stage(const SmallModel& model, const Layout& layout = {}) {
    job.model = model.model();
    job.layout = layout;
    job.seq_len = seq;
    job.micro_batch = batch;
    const RankGrid grid = make_rank_grid(layout);
    workload.ranks = layout.gpus();
    groups = {.tp = workload.add_role("tp", {grid.tp}),
              .cp = workload.add_role("cp", {grid.cp}),
              .ep = workload.add_role("ep", {grid.ep}),
              .etp = workload.add_role("etp", {grid.etp}),
              .etp_ep = workload.add_role("etp_ep", {grid.etp, grid.ep}),
              .tp_cp = workload.add_role("tp_cp", {grid.tp, grid.cp})};
  }

  ModuleTree tree() const {
    if (code_base == CodeBase::nanotron) return nanotron_modules(job.model, {.vocab = job.model.vocab});
    if (code_base == CodeBase::transformers) {
      return transformers_modules(job.model, {.compiled = job.fused_kernels,
                                              .flash_attention = job.flash_attention,
                                              .torchtitan = true,
                                              .tp = job.layout.tp,
                                              .context_exchange = megatron.context_exchange});
    }
    MegatronOptions chosen = megatron;
    chosen.transformer_engine = job.fused_kernels;
    chosen.flash_attention = job.flash_attention;
    chosen.vocab = job.model.vocab;
    return megatron_modules(job.model, chosen);
  }

  bool can_split() const {
    if (code_base == CodeBase::nanotron && !beyond_nanotron(job.model).empty()) return false;
    const SplitRules rules(tree());
    return !rules.check_tp_and_cp(job.layout) && !rules.check_experts(job.layout);
  }

  Lowering& lower() {
    implementation = {tree(), options};
    if (job.uses_fp8()) use_fp8(implementation.tree);
    return lowering.emplace(workload, job, implementation, groups);
  }

  const LoweredLayer& layer(Recompute recompute = Recompute::none) {
    Lowering& layers = lower();
    return layers.layer(layers.tree().decoder[1], recompute);
  }
  Tally forward(Recompute recompute = Recompute::none) { return tally_of(workload, layer(recompute).forward); }
  Tally backward(Recompute recompute = Recompute::none) { return tally_of(workload, layer(recompute).backward); }

  /// Makes one micro-batch the workload's step.
  Tally step(Recompute recompute = Recompute::none) {
    Lowering& lowered = lower();
    std::vector<const LoweredLayer*> layers;
    lowered.tree().for_each_layer([&](std::uint16_t type) {
      layers.push_back(&lowered.layer(type, lowered.tree().types[type].is_decoder ? recompute : Recompute::none));
    });
    BlockBuilder block(workload);
    for (const LoweredLayer* each : layers) block.run(each->forward);
    for (auto each = layers.rbegin(); each != layers.rend(); ++each) block.run((*each)->backward);
    for (const LoweredLayer* each : layers) block.run(each->weight_gradient);
    workload.programs = {{.step = block.finish()}};
    return tally_of(workload, workload.programs[0].step);
  }

  Job job;
  CodeBase code_base = CodeBase::megatron;
  MegatronOptions megatron;
  LoweringOptions options{.linears = {.regather_inputs = true, .async_backward = true, .keeps_fp8_weights = true},
                          .dispatcher = all_to_all_dispatcher()};
  LayerGroups groups;
  Workload workload;
  Implementation implementation;
  std::optional<Lowering> lowering;
};

std::string call(std::string_view op, Count in, Count out) {
  return std::string(op) + " " + std::to_string(in) + ">" + std::to_string(out);
}

TEST(Lowering, KernelsOfAllRanksDoTheModelsFlops) {
  const std::array layouts{Layout{}, Layout{.tp = 2, .etp = 2, .sequence_parallel = true}, Layout{.cp = 4, .ep = 2}};
  int tried = 0;
  for (const SmallModel& model : {small_llama, small_gpt, small_moe, small_gemma, small_deepseek, small_sinks}) {
    for (Layout layout : layouts) {
      if (!model.model().has_experts()) layout.ep = 1;
      for (const Exchange exchange : {Exchange::ring, Exchange::all_to_all, Exchange::all_gather}) {
        for (const CodeBase code_base : {CodeBase::megatron, CodeBase::transformers}) {
          Stage stage(model, layout);
          stage.code_base = code_base;
          stage.megatron.context_exchange = exchange;
          stage.options.linears.overlap_tp = code_base == CodeBase::transformers;
          // Under tp, each rank of Transformers routes all tokens.
          if (code_base == CodeBase::transformers && layout.tp > 1 && stage.job.model.has_experts()) continue;
          const double expected = count_model(stage.job.model, seq).flops_per_token * seq * batch;
          EXPECT_NEAR(stage.step().flops * static_cast<double>(layout.gpus()) / expected, 1, 1e-12) << model.shape;
          ++tried;
        }
      }
    }
  }
  EXPECT_GT(tried, 90);
}

// A rank's work is its share of the whole: neither a split block nor its chunked scan does any twice.
TEST(Lowering, RanksShareTheWorkOfRecurrentBlocks) {
  for (const SmallModel& model : {small_delta_net, small_mamba}) {
    Stage whole(model);
    const double flops = whole.step().flops;
    EXPECT_GE(flops, count_model(whole.job.model, seq).flops_per_token * seq * batch);
    for (const Layout& layout : {Layout{.tp = 2, .etp = 2, .sequence_parallel = true}, Layout{.cp = 2}}) {
      EXPECT_NEAR(Stage(model, layout).step().flops * 2 / flops, 1, 1e-9) << model.shape;
    }
  }
}

TEST(Lowering, EveryMixOfOptionsGivesASoundStep) {
  std::mt19937 random(1);
  const auto pick = [&](int choices) { return static_cast<int>(random() % static_cast<unsigned>(choices)); };
  const auto coin = [&] { return pick(2) == 1; };
  for (int trial = 0; trial < 300;) {
    const Count tp = 1 + pick(2);
    Stage stage(small_models[pick(std::size(small_models))], {.dp = 2,
                                                              .tp = tp,
                                                              .cp = 1 << pick(3),
                                                              .ep = 1 + pick(2),
                                                              .etp = coin() ? tp : 1,
                                                              .sequence_parallel = coin()});
    stage.job.flash_attention = coin();
    stage.job.fused_kernels = coin();
    stage.job.precision = static_cast<Precision>(pick(5));
    stage.code_base = static_cast<CodeBase>(pick(3));
    stage.megatron = {.dropout = coin(),
                      .loss = static_cast<op::Loss::Kernel>(pick(5)),
                      .context_exchange = static_cast<Exchange>(pick(4)),
                      .router_loss = static_cast<op::Route::Loss>(pick(3)),
                      .grouped_gemm = coin()};
    const RoutingOptions routing{.capacity_factor = 1.25 * pick(2), .imbalance = 0.4 * pick(3), .seed = trial};
    stage.options = {
        .linears = {.regather_inputs = coin(), .async_backward = coin(), .overlap_tp = coin(), .grouped_gemm = coin()},
        .gradient_buffer = coin() ? std::optional(DType::fp32) : std::nullopt,
        .autocast = coin(),
        .split_backward = coin(),
        .dispatcher = coin() ? all_gather_dispatcher(routing) : all_to_all_dispatcher(routing)};
    if (!stage.can_split()) continue;
    const auto recompute = static_cast<Recompute>(pick(4));
    EXPECT_EQ(stage.step(recompute).held_bytes, 0) << trial;
    EXPECT_EQ(find_fault(stage.workload).value_or(""), "") << trial;
    const LoweredLayer& layer = stage.layer(recompute);
    EXPECT_EQ(tally_of(stage.workload, layer.forward).held_bytes, layer.saved_bytes) << trial;
    for (const LoweredOp& op : layer.ops) {
      const Tally forward = tally_of(stage.workload, op.forward);
      const Tally backward = tally_of(stage.workload, op.backward);
      EXPECT_EQ(forward.open_slots | backward.open_slots, 0U) << trial;
      EXPECT_EQ(forward.held_bytes, -backward.held_bytes - tally_of(stage.workload, op.weight_gradient).held_bytes)
          << trial;
    }
    ++trial;
  }
}

TEST(Lowering, ASplitBackwardLeavesTheWeightsGemmsAndTheirInputsForLater) {
  Stage stage(small_llama);
  const double whole = stage.backward().flops;
  stage.options.split_backward = true;
  const LoweredLayer& layer = stage.layer();
  const Tally later = tally_of(stage.workload, layer.weight_gradient);
  EXPECT_DOUBLE_EQ(later.flops, 2.0 * sbh * (2 * hidden + 2.0 * 48 + 3.0 * 176));
  EXPECT_DOUBLE_EQ(tally_of(stage.workload, layer.backward).flops + later.flops, whole);
  EXPECT_LT(later.held_bytes, 0);
}

// Korthikanti et al., 2022, table 2, which leaves out the norms' statistics.
TEST(Lowering, SavesWhatTheFormulasForGptSay) {
  const auto saved = [](const Layout& layout, Recompute recompute) {
    Stage stage(small_gpt, layout);
    stage.job.flash_attention = stage.job.fused_kernels = false;
    stage.megatron.dropout = true;
    const Count statistics =
        recompute == Recompute::full ? 0 : 16 * seq * batch / (layout.sequence_parallel ? layout.tp : 1);
    return stage.forward(recompute).held_bytes - statistics;
  };
  const Count scores = 5 * heads * seq * seq * batch;
  EXPECT_EQ(saved({}, Recompute::none), 34 * sbh + scores);
  EXPECT_EQ(saved({.tp = 4}, Recompute::none), 10 * sbh + (24 * sbh + scores) / 4);
  EXPECT_EQ(saved({.tp = 4, .sequence_parallel = true}, Recompute::none), (34 * sbh + scores) / 4);
  EXPECT_EQ(saved({.tp = 4}, Recompute::selective), 10 * sbh + 24 * sbh / 4);
  EXPECT_EQ(saved({.tp = 4, .sequence_parallel = true}, Recompute::selective), 34 * sbh / 4);
  EXPECT_EQ(saved({}, Recompute::full), 2 * sbh);
}

// The storage that saved_tensors_hooks sees for one more layer of Transformers 5's Llama, on a CPU.
TEST(Lowering, SavesWhatEagerLlamaSaves) {
  Stage stage(small_llama);
  stage.job.fused_kernels = false;
  stage.code_base = CodeBase::transformers;
  EXPECT_EQ(stage.forward().held_bytes, 683'520);
  stage.job.flash_attention = false;
  EXPECT_EQ(stage.forward().held_bytes, 1'304'064);
}

TEST(Lowering, SavesLessUnderFp8AndMoreWithGatheredInputs) {
  Stage stage(small_llama, {.tp = 2, .sequence_parallel = true});
  const Count plain = stage.forward().held_bytes;
  const Count ffn = seq * batch * 176;
  const Count statistics = seq * batch * 4 * (2 + heads);
  // The two norms' inputs and outputs, queries, half as many keys and values, the heads' outputs, and three MLP
  // tensors.
  EXPECT_EQ(plain, (2 * (7 * sbh + 3 * ffn) + statistics) / 2);
  stage.job.precision = Precision::fp8;
  EXPECT_EQ(stage.forward().held_bytes, plain + (-2 * sbh - ffn + sbh) / 2);
  stage.job.precision = Precision::bf16;
  stage.options.linears.regather_inputs = false;
  EXPECT_EQ(stage.forward().held_bytes, plain + 2 * sbh);
}

TEST(Lowering, RecomputationRepeatsWhatItDropped) {
  Stage stage(small_llama);
  const double forward = stage.forward().flops;
  const auto repeated = [&](Recompute recompute) { return stage.backward(recompute).flops - 2 * forward; };
  const double mlp_matrix = 2.0 * sbh * 176;
  EXPECT_DOUBLE_EQ(repeated(Recompute::full), forward);
  EXPECT_DOUBLE_EQ(repeated(Recompute::selective), 2.0 * sbh * seq);
  stage.code_base = CodeBase::transformers;
  EXPECT_DOUBLE_EQ(repeated(Recompute::full), forward - mlp_matrix);
  // The keys, the attention's output and up are computed again; queries, values, gate and down are kept.
  EXPECT_DOUBLE_EQ(repeated(Recompute::selective_op), 2.0 * sbh * (48 + hidden) + mlp_matrix);
  EXPECT_EQ(stage.forward(Recompute::selective_op).held_bytes, 9 * sbh + seq * batch * (2 * Count{176} + 4 * heads));
}

TEST(Lowering, TensorParallelTraffic) {
  const std::string sum = call("all_reduce", sbh, sbh);
  const std::string gather = call("all_gather", sbh / 2, sbh);
  const std::string scatter = call("reduce_scatter", sbh, sbh / 2);
  Stage plain(small_llama, {.tp = 2});
  EXPECT_THAT(plain.forward().calls, ElementsAre(sum, sum));
  EXPECT_THAT(plain.backward().calls, ElementsAre(sum, sum));
  Stage split(small_llama, {.tp = 2, .sequence_parallel = true});
  EXPECT_THAT(split.forward().calls, ElementsAre(gather, scatter, gather, scatter));
  EXPECT_THAT(split.backward().calls, ElementsAre(gather, gather, scatter, gather, gather, scatter));
  split.code_base = CodeBase::transformers;
  split.options.linears = {};
  EXPECT_THAT(split.forward().calls, ElementsAre(gather, scatter, gather, scatter));
  EXPECT_THAT(split.backward().calls, ElementsAre(gather, scatter, gather, scatter));
}

TEST(Lowering, RingPassesKeysThenTheirGradients) {
  Stage stage(small_llama, {.cp = 4});
  const auto sends = [](Tally tally) {
    std::erase_if(tally.calls, [](const std::string& each) { return each.starts_with("recv"); });
    return tally.calls;
  };
  const std::string once = call("send", sbh / 4, 0);
  const std::string twice = call("send", sbh / 2, 0);
  EXPECT_THAT(sends(stage.forward()), ElementsAre(once, once, once));
  EXPECT_THAT(sends(stage.backward()), ElementsAre(once, twice, twice, once));
}

TEST(Lowering, ExpertsPaddedToCapacity) {
  Stage stage(small_moe, {.dp = 2, .ep = 2});
  stage.options.dispatcher = all_to_all_dispatcher({.capacity_factor = 1.1});
  const Count rows = Count{8} * 53;  // ceil(192 tokens * 2 / 8 * 1.1) for each expert.
  const std::string tokens = call("all_to_all", rows * hidden, rows * hidden);
  const std::string probabilities = call("all_to_all", rows, rows);
  EXPECT_THAT(stage.forward().calls, ElementsAre(tokens, probabilities, tokens));
  EXPECT_THAT(stage.backward().calls, ElementsAre(tokens, probabilities, tokens));
}

TEST(Lowering, ImbalanceLosesNoTokenAndFollowsItsSeed) {
  const auto first_splits = [](Count seed) {
    Stage stage(small_moe, {.dp = 4, .ep = 4});
    stage.options.dispatcher = all_to_all_dispatcher({.imbalance = 0.5, .seed = seed});
    stage.layer();
    EXPECT_THAT(stage.workload.splits.at(0).send, ::testing::IsEmpty());  // A matrix grows with the square of ep.
    return stage.workload.splits.at(0).for_member;
  };
  const std::vector<Count> elems = first_splits(1);
  EXPECT_EQ(std::accumulate(elems.begin(), elems.end(), Count{0}), 2 * sbh);
  EXPECT_GT(*std::max_element(elems.begin(), elems.end()), sbh / 2);
  EXPECT_EQ(first_splits(1), elems);
  EXPECT_NE(first_splits(2), elems);
}

TEST(Lowering, LayersOfOneTypeShareTheirBlocks) {
  Stage stage(small_gemma);
  Lowering& lowering = stage.lower();
  const std::vector<std::uint16_t>& types = lowering.tree().decoder;
  EXPECT_EQ(lowering.layer(types[0]).forward, lowering.layer(types[2]).forward);
  EXPECT_NE(lowering.layer(types[0]).forward, lowering.layer(types[1]).forward);
  EXPECT_NE(lowering.layer(types[0]).forward, lowering.layer(types[0], Recompute::full).forward);
}

TEST(Optimizer, MixedPrecisionAdamMoves46BytesForAWeight) {
  Workload workload;
  BlockBuilder block(workload);
  Optimizer{}.write_update(block, {.elems = 1000});
  EXPECT_EQ(tally_of(workload, block.finish()).moved_bytes, 1000 * (28 + 8 + 4 + 6));
  Optimizer{}.write_update(block, {.elems = 0});
  EXPECT_TRUE(block.empty());
}

}  // namespace
}  // namespace tutti
