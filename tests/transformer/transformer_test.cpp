#include "frameworks/common/transformer.hpp"

#include <gmock/gmock.h>

#include <array>
#include <numeric>
#include <random>

#include "frameworks/common/optimizer.hpp"
#include "model/shape_words.hpp"
#include "workload/check.hpp"
#include "workload/flat.hpp"

namespace tutti {
namespace {

using ::testing::ElementsAre;
using Exchange = LayerRules::ContextExchange;
using Stack = LayerRules::Stack;

constexpr Count seq = 64;
constexpr Count batch = 3;
constexpr Count hidden = 96;
constexpr Count heads = 8;
constexpr Count sbh = seq * batch * hidden;

constexpr std::string_view llama_shape = "ffn=176 kv_heads=4";
constexpr std::string_view gpt_shape = "gated_mlp=0 norm=layer bias=1 qkv_bias=1 positions=64 module_layout=gpt2";
constexpr std::string_view moe_shape = "ffn=56 experts=8 top_k=2";
constexpr std::string_view gemma_shape =
    "kv_heads=4 sandwich_norms=1 qk_norm=1 sliding_window=16 full_attention_period=2";
constexpr std::string_view latent_shape =
    "ffn=56 experts=8 top_k=2 shared_expert_ffn=48 dense_layers=1 kv_lora_rank=32 q_lora_rank=48 rope_dim=4 "
    "v_head_dim=16";
constexpr std::array all_shapes{llama_shape, gpt_shape, moe_shape, gemma_shape, latent_shape};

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
  if (const auto* product = std::get_if<Matmul>(&kernel)) {
    tally.flops += 2 * static_cast<double>(product->m * product->n * product->k * product->batch);
  } else if (const auto* shape = std::get_if<Attention>(&kernel)) {
    const Count pairs = shape->heads * shape->queries * shape->keys;
    tally.flops +=
        (shape->backward ? 4 : 2) * shape->visible * static_cast<double>(pairs * (shape->qk_dim + shape->v_dim));
  } else if (const auto* pass = std::get_if<ElementwiseKernel>(&kernel)) {
    tally.moved_bytes += pass->bytes;
  } else {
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

/// A small model of two layers on one stage.
struct Stage {
  explicit Stage(std::string_view shape, const Layout& layout = {}) {
    Options options{{"layers", "2"}, {"hidden", "96"}, {"heads", "8"}, {"vocab", "1024"}};
    set_shape_words(options, shape);
    job.model = make_model(options);
    job.layout = layout;
    job.seq_len = seq;
    job.micro_batch = batch;
    const RankGrid grid = make_rank_grid(layout);
    workload.ranks = layout.gpus();
    groups = {.tp = workload.add_role("tp", {grid.tp}),
              .cp = workload.add_role("cp", {grid.cp}),
              .ep = workload.add_role("ep", {grid.ep}),
              .etp = workload.add_role("etp", {grid.etp}),
              .etp_ep = workload.add_role("etp_ep", {grid.etp, grid.ep})};
  }

  Section layer(Recompute recompute = Recompute::none) {
    return Transformer(workload, job, groups, rules).layer(1, recompute);
  }
  Tally forward(Recompute recompute = Recompute::none) { return tally_of(workload, layer(recompute).forward); }
  Tally backward(Recompute recompute = Recompute::none) { return tally_of(workload, layer(recompute).backward); }

  /// Makes one micro-batch the workload's step.
  Tally step(Recompute recompute = Recompute::none) {
    Transformer transformer(workload, job, groups, rules);
    const std::array sections{transformer.input(), transformer.layer(0, recompute), transformer.layer(1, recompute),
                              transformer.output()};
    BlockBuilder block(workload);
    for (const Section& section : sections) block.run(section.forward);
    for (auto section = sections.rbegin(); section != sections.rend(); ++section) block.run(section->backward);
    workload.programs = {{.step = block.finish()}};
    return tally_of(workload, workload.programs[0].step);
  }

  Job job;
  LayerRules rules;
  LayerGroups groups;
  Workload workload;
};

std::string call(std::string_view op, Count in, Count out) {
  return std::string(op) + " " + std::to_string(in) + ">" + std::to_string(out);
}

TEST(Transformer, KernelsOfAllRanksDoTheModelsFlops) {
  const std::array layouts{Layout{}, Layout{.tp = 2, .etp = 2, .sequence_parallel = true}, Layout{.cp = 4, .ep = 2}};
  for (const std::string_view shape : all_shapes) {
    for (const Layout& layout : layouts) {
      for (const Exchange exchange : {Exchange::ring, Exchange::all_to_all, Exchange::all_gather}) {
        for (const bool separate : {false, true}) {
          Stage stage(shape, layout);
          stage.rules = {.separate_projections = separate, .overlap_tp = separate, .context_exchange = exchange};
          const double expected = training_flops_per_token(stage.job.model, seq) * seq * batch;
          EXPECT_NEAR(stage.step().flops * static_cast<double>(layout.gpus()) / expected, 1, 1e-12) << shape;
        }
      }
    }
  }
}

TEST(Transformer, EveryMixOfRulesGivesASoundStep) {
  std::mt19937 random(1);
  const auto pick = [&](int choices) { return static_cast<int>(random() % static_cast<unsigned>(choices)); };
  const auto coin = [&] { return pick(2) == 1; };
  for (int trial = 0; trial < 300; ++trial) {
    const Count tp = 1 + pick(2);
    Stage stage(all_shapes.at(static_cast<std::size_t>(pick(5))), {.dp = 2,
                                                                   .tp = tp,
                                                                   .cp = 1 << pick(3),
                                                                   .ep = 1 + pick(2),
                                                                   .etp = coin() ? tp : 1,
                                                                   .sequence_parallel = coin()});
    stage.job.flash_attention = coin();
    stage.job.fused_kernels = coin();
    stage.job.precision = static_cast<Precision>(pick(5));
    stage.rules = {.stack = static_cast<Stack>(pick(3)),
                   .separate_projections = coin(),
                   .regather_inputs = coin(),
                   .async_backward = coin(),
                   .overlap_tp = coin(),
                   .accumulates_in_fp32 = coin(),
                   .autocast = coin(),
                   .dropout = 0.1 * pick(2),
                   .loss = static_cast<LayerRules::Loss>(pick(4)),
                   .context_exchange = static_cast<Exchange>(pick(3)),
                   .expert_capacity_factor = 1.25 * pick(2),
                   .expert_imbalance = 0.4 * pick(3),
                   .routing_seed = trial,
                   .gathers_tokens = coin(),
                   .router_loss = coin() ? LayerRules::RouterLoss::per_batch : LayerRules::RouterLoss::none,
                   .grouped_experts = coin()};
    const auto recompute = static_cast<Recompute>(pick(4));
    EXPECT_EQ(stage.step(recompute).held_bytes, 0) << trial;
    EXPECT_EQ(find_fault(stage.workload).value_or(""), "") << trial;
    for (const Piece& piece : stage.layer(recompute).pieces) {
      const Tally forward = tally_of(stage.workload, piece.forward);
      const Tally backward = tally_of(stage.workload, piece.backward);
      EXPECT_EQ(forward.open_slots | backward.open_slots, 0U) << trial;
      EXPECT_EQ(forward.held_bytes, -backward.held_bytes) << trial;
    }
  }
}

// Korthikanti et al., 2022, table 2, which leaves out the norms' statistics.
TEST(Transformer, SavesWhatTheFormulasForGptSay) {
  const auto saved = [](const Layout& layout, Recompute recompute) {
    Stage stage(gpt_shape, layout);
    stage.job.flash_attention = stage.job.fused_kernels = false;
    stage.rules.dropout = 0.1;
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
TEST(Transformer, SavesWhatEagerLlamaSaves) {
  Stage stage(llama_shape);
  stage.job.fused_kernels = false;
  stage.rules.separate_projections = true;
  EXPECT_EQ(stage.forward().held_bytes, 683'520);
  stage.job.flash_attention = false;
  EXPECT_EQ(stage.forward().held_bytes, 1'304'064);
}

TEST(Transformer, SavesLessUnderFp8AndMoreWithGatheredInputs) {
  Stage stage(llama_shape, {.tp = 2, .sequence_parallel = true});
  const Count plain = stage.forward().held_bytes;
  const Count ffn = seq * batch * 176;
  const Count statistics = seq * batch * 4 * (2 + heads);
  // The two norms' inputs and outputs, queries, half as many keys and values, the heads' outputs, and three MLP
  // tensors.
  EXPECT_EQ(plain, (2 * (7 * sbh + 3 * ffn) + statistics) / 2);
  stage.job.precision = Precision::fp8;
  EXPECT_EQ(stage.forward().held_bytes, plain + (-2 * sbh - ffn + sbh) / 2);
  stage.job.precision = Precision::bf16;
  stage.rules.regather_inputs = false;
  EXPECT_EQ(stage.forward().held_bytes, plain + 2 * sbh);
}

TEST(Transformer, RecomputationRepeatsWhatItDropped) {
  Stage stage(llama_shape);
  const double forward = stage.forward().flops;
  const auto repeated = [&](Recompute recompute) { return stage.backward(recompute).flops - 2 * forward; };
  const double mlp_matrix = 2.0 * sbh * 176;
  EXPECT_DOUBLE_EQ(repeated(Recompute::full), forward);
  EXPECT_DOUBLE_EQ(repeated(Recompute::selective), 2.0 * sbh * seq);
  stage.rules.separate_projections = true;
  EXPECT_DOUBLE_EQ(repeated(Recompute::full), forward - mlp_matrix);
  // The keys, the attention's output and up are computed again; queries, values, gate and down are kept.
  EXPECT_DOUBLE_EQ(repeated(Recompute::selective_op), 2.0 * sbh * (48 + hidden) + mlp_matrix);
  EXPECT_EQ(stage.forward(Recompute::selective_op).held_bytes, 9 * sbh + seq * batch * (2 * Count{176} + 4 * heads));
}

TEST(Transformer, TensorParallelTraffic) {
  const std::string sum = call("all_reduce", sbh, sbh);
  const std::string gather = call("all_gather", sbh / 2, sbh);
  const std::string scatter = call("reduce_scatter", sbh, sbh / 2);
  Stage plain(llama_shape, {.tp = 2});
  EXPECT_THAT(plain.forward().calls, ElementsAre(sum, sum));
  EXPECT_THAT(plain.backward().calls, ElementsAre(sum, sum));
  Stage split(llama_shape, {.tp = 2, .sequence_parallel = true});
  EXPECT_THAT(split.forward().calls, ElementsAre(gather, scatter, gather, scatter));
  EXPECT_THAT(split.backward().calls, ElementsAre(gather, gather, scatter, gather, gather, scatter));
  split.rules = {.separate_projections = true, .regather_inputs = false};
  EXPECT_THAT(split.forward().calls, ElementsAre(gather, scatter, gather, scatter));
  EXPECT_THAT(split.backward().calls, ElementsAre(gather, scatter, gather, scatter));
}

TEST(Transformer, RingPassesKeysThenTheirGradients) {
  Stage stage(llama_shape, {.cp = 4});
  const auto sends = [](Tally tally) {
    std::erase_if(tally.calls, [](const std::string& each) { return each.starts_with("recv"); });
    return tally.calls;
  };
  const std::string once = call("send", sbh / 4, 0);
  const std::string twice = call("send", sbh / 2, 0);
  EXPECT_THAT(sends(stage.forward()), ElementsAre(once, once, once));
  EXPECT_THAT(sends(stage.backward()), ElementsAre(once, twice, twice, once));
}

TEST(Transformer, ExpertsPaddedToCapacity) {
  Stage stage(moe_shape, {.dp = 2, .ep = 2});
  stage.rules.expert_capacity_factor = 1.1;
  const Count rows = Count{8} * 53;  // ceil(192 tokens * 2 / 8 * 1.1) for each expert.
  const std::string tokens = call("all_to_all", rows * hidden, rows * hidden);
  const std::string probabilities = call("all_to_all", rows, rows);
  EXPECT_THAT(stage.forward().calls, ElementsAre(tokens, probabilities, tokens));
  EXPECT_THAT(stage.backward().calls, ElementsAre(tokens, probabilities, tokens));
}

TEST(Transformer, ImbalanceLosesNoTokenAndFollowsItsSeed) {
  const auto first_splits = [](Count seed) {
    Stage stage(moe_shape, {.dp = 4, .ep = 4});
    stage.rules.expert_imbalance = 0.5;
    stage.rules.routing_seed = seed;
    stage.layer();
    return stage.workload.splits.at(0).send.at(0);
  };
  const std::vector<Count> elems = first_splits(1);
  EXPECT_EQ(std::accumulate(elems.begin(), elems.end(), Count{0}), 2 * sbh);
  EXPECT_GT(*std::max_element(elems.begin(), elems.end()), sbh / 2);
  EXPECT_EQ(first_splits(1), elems);
  EXPECT_NE(first_splits(2), elems);
}

TEST(Transformer, LayersOfOneKindShareTheirBlocks) {
  Stage stage("layers=4 sliding_window=16 full_attention_period=2");
  Transformer transformer(stage.workload, stage.job, stage.groups, stage.rules);
  EXPECT_EQ(transformer.layer(0, Recompute::none).forward, transformer.layer(2, Recompute::none).forward);
  EXPECT_NE(transformer.layer(0, Recompute::none).forward, transformer.layer(1, Recompute::none).forward);
  EXPECT_NE(transformer.layer(0, Recompute::none).forward, transformer.layer(0, Recompute::full).forward);
}

TEST(Optimizer, MixedPrecisionAdamMoves46BytesForAWeight) {
  Workload workload;
  BlockBuilder block(workload);
  emit_adam_step(block, {.elems = 1000});
  EXPECT_EQ(tally_of(workload, block.finish()).moved_bytes, 1000 * (28 + 8 + 4 + 6));
  emit_adam_step(block, {.elems = 0});
  EXPECT_TRUE(block.empty());
}

}  // namespace
}  // namespace tutti
