#include <random>
#include <set>
#include <sstream>

#include "frameworks/configs.hpp"
#include "frameworks/megatron/settings.hpp"
#include "jobs.hpp"
#include "plan/bounds.hpp"
#include "predict/predict.hpp"
#include "traces/workload_file.hpp"
#include "workload/routed_tokens.hpp"

namespace tutti {
namespace {

constexpr std::string_view wide_experts =
    "--layers 8 --hidden 2048 --ffn 1024 --heads 16 --kv-heads 16 --experts 64 --top-k 8 --seq-len 4096 "
    "--zero-stage 1 --etp 1 ";

Job experts_job(std::string_view flags) { return small_job(std::string(wide_experts) + std::string(flags)); }

Prediction predicted(const Job& job, std::string_view cluster = "h100") {
  return predict(workload_of(job), *find_cluster_preset(cluster));
}

Cost dispatch_cost(std::string_view flags, std::string_view cluster = "h100") {
  const Workload workload = workload_of(experts_job(flags));
  return cost_of_call(workload, costs_for(workload, *find_cluster_preset(cluster)),
                      calls_for(workload, 0, "dispatch tokens").front(), 0);
}

Count activations_of(const Job& job) { return peak_bytes(workload_of(job), 0, MemoryKind::activations); }

TEST(TokenRouting, ReachesAsManyPlacesAsARouterThatDrawsAtRandom) {
  std::mt19937 engine(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  for (const TokenRouting& routing : {TokenRouting{.experts = 64, .top_k = 6, .groups = 8, .top_groups = 3},
                                      TokenRouting{.experts = 8, .top_k = 2}}) {
    for (const std::uint32_t places : {1U, 2U, 4U, 8U}) {
      constexpr int tokens = 4000;
      const std::uint32_t group_experts = routing.experts / routing.groups;
      double reached = 0;
      for (int token = 0; token < tokens; ++token) {
        std::set<std::uint32_t> groups;
        while (groups.size() < routing.top_groups) groups.insert(engine() % routing.groups);
        std::set<std::uint32_t> experts;
        std::set<std::uint32_t> holders;
        while (experts.size() < routing.top_k) {
          const std::uint32_t expert = engine() % routing.experts;
          if (!groups.contains(expert / group_experts)) continue;
          experts.insert(expert);
          holders.insert(expert * places / routing.experts);
        }
        reached += static_cast<double>(holders.size());
      }
      EXPECT_NEAR(routing.places_reached(places), reached / tokens, 0.04) << routing.experts << " on " << places;
    }
  }
}

TEST(DeepEp, ATokenCrossesTheNetworkOnceForEachNodeWithinTheRoutersLimit) {
  constexpr double token_bytes = 2 * 2048;
  const auto crossings = [&](std::string_view flags) {
    return dispatch_cost("--dp 64 --ep 64 " + std::string(flags)).bytes[network] / (4096 * token_bytes);
  };
  EXPECT_DOUBLE_EQ(crossings("--dispatcher alltoall"), 8 * 7 / 8.0);
  // A node is missed if all eight experts are among the other 56.
  double missed = 1;
  for (int draw = 0; draw < 8; ++draw) missed *= (56.0 - draw) / (64 - draw);
  EXPECT_NEAR(crossings("--dispatcher deepep"), 7 * (1 - missed), 1e-3);
  EXPECT_NEAR(crossings("--dispatcher hybridep --router-groups 8 --top-groups 1"), 7 / 8.0, 1e-3);
  EXPECT_NEAR(crossings("--dispatcher deepep --dtype fp8") / crossings("--dispatcher deepep"), (1 + 4 / 128.0) / 2,
              1e-3);
  EXPECT_EQ(dispatch_cost("--dp 64 --ep 64 --dispatcher hybridep", "gb200").bytes[network], 0);
  EXPECT_GT(crossings("--dispatcher deepep --set moe_imbalance=0.3"), crossings("--dispatcher deepep"));
}

TEST(DeepEp, TakesMultiprocessorsFromCompute) {
  EXPECT_DOUBLE_EQ(dispatch_cost("--dp 8 --ep 8 --dispatcher deepep").slowdown, 20.0 / 112);
  const std::string job = "--dp 8 --ep 8 --micro-batches 4 --dispatcher deepep --ep-overlap --set moe_deepep_num_sms=";
  EXPECT_GT(predicted(experts_job(job + "96")).stages[0].time.compute_s,
            predicted(experts_job(job + "48")).stages[0].time.compute_s);
  EXPECT_LT(dispatch_cost(job + "48").device_s, dispatch_cost(job + "8").device_s);
}

TEST(DeepEp, IsRefusedWhereItWouldNotStart) {
  EXPECT_REFUSED(experts_job("--dp 6 --ep 6 --experts 48 --dispatcher deepep"), "no kernels for etp x ep = 6");
  EXPECT_REFUSED(experts_job("--dp 8 --dispatcher hybridep"), "needs --ep");
  EXPECT_REFUSED(experts_job("--router-groups 16 --top-groups 1"), "must hold a token's 8");
  const auto runs_on = [](std::string_view flags, std::string_view name) {
    const Job job = experts_job(flags);
    const bool accepted = !check_dispatcher(job, *find_cluster_preset(name));
    if (accepted) {
      EXPECT_NO_THROW(predicted(job, name));
    } else {
      EXPECT_THROW(predicted(job, name), InputError);
    }
    return accepted;
  };
  EXPECT_TRUE(runs_on("--dp 8 --ep 8 --dispatcher deepep", "a100"));
  EXPECT_FALSE(runs_on("--dp 16 --ep 16 --dispatcher deepep", "a100"));
  EXPECT_FALSE(runs_on("--dp 8 --ep 8 --dispatcher hybridep", "a100"));
  EXPECT_FALSE(runs_on("--dp 8 --ep 8 --dispatcher deepep", "mi300x"));
}

TEST(DeepEp, IsReplayedWithTheSameBytesOnTheNetwork) {
  for (const std::string_view more : {"", "--set moe_imbalance=0.2", "--tp 2 --etp 2 --sequence-parallel"}) {
    const Workload original = workload_of(experts_job("--dp 32 --ep 32 --dispatcher deepep " + std::string(more)));
    const Workload forwarded = with_forwarded_tokens(original, 8);
    EXPECT_EQ(find_fault(forwarded), std::nullopt);
    EXPECT_FALSE(routes_tokens(forwarded));
    const RankCall call = call_of_rank(forwarded, calls_for(forwarded, 0, "dispatch tokens").front(), 3);
    double abroad_bytes = 0;
    for (std::size_t peer = 8; peer < call.send_elems.size(); ++peer) {
      EXPECT_EQ(call.send_elems[peer] > 0, peer % 8 == 3);
      abroad_bytes += 2 * static_cast<double>(call.send_elems[peer]);
    }
    const double costed = dispatch_cost("--dp 32 --ep 32 --dispatcher deepep " + std::string(more)).bytes[network];
    EXPECT_NEAR(abroad_bytes / costed, 1, contains(more, "imbalance") ? 0.15 : 1e-3) << more;
  }
}

TEST(ExpertOverlap, HidesTrafficAndChangesNoCall) {
  for (const std::string layout : {"--dispatcher deepep", "--pp 2 --vpp 2", "--pp 4 --vpp 2 --dispatcher hybridep",
                                   "--pp 2 --vpp 2 --schedule dualpipev"}) {
    const std::string flags = "--dp 16 --ep 16 --micro-batch 4 --micro-batches 16 --overlap " + layout;
    const Job plain = experts_job(flags);
    const Job overlapped = experts_job(flags + " --ep-overlap");
    for (const std::string_view label : {"dispatch tokens", "combine tokens gradient", "activations"}) {
      EXPECT_EQ(calls_for(workload_of(overlapped), 0, label).size(), calls_for(workload_of(plain), 0, label).size());
    }
    EXPECT_LT(predicted(overlapped).step_time_s, 0.85 * predicted(plain).step_time_s) << layout;
    EXPECT_EQ(find_fault(workload_of(overlapped)), std::nullopt);
    if (!contains(layout, "dualpipev")) EXPECT_GT(activations_of(overlapped), activations_of(plain)) << layout;
  }
}

TEST(ExpertOverlap, TakesTurnsAsMegatronDoes) {
  const Workload workload = workload_of(experts_job("--layers 1 --dp 8 --ep 8 --micro-batches 2 --ep-overlap"));
  const std::set<std::string_view> followed{"attention",           "attention backward",     "experts up",
                                            "experts up backward", "dispatch tokens",        "dispatch tokens gradient",
                                            "combine tokens",      "combine tokens gradient"};
  std::vector<std::string_view> labels;
  OpCursor cursor(workload, 0, Phase::step);
  while (const Op* op = cursor.next()) {
    if (cursor.context() == "forward and backward" && followed.contains(op->label)) labels.push_back(op->label);
  }
  // The second GEMM of the experts' backward is that for their weights.
  EXPECT_THAT(labels, testing::ElementsAre("combine tokens gradient", "attention", "dispatch tokens",
                                           "experts up backward", "dispatch tokens gradient", "experts up backward",
                                           "experts up", "combine tokens", "attention backward"));
}

TEST(ExpertOverlap, FollowsMegatronsRules) {
  EXPECT_REFUSED(experts_job("--dp 8 --ep-overlap"), "--ep above 1");
  EXPECT_REFUSED(experts_job("--dp 8 --ep 8 --pp 2 --ep-overlap"), "--vpp above 1");
  EXPECT_REFUSED(experts_job("--dp 8 --ep 8 --ep-overlap --recompute moe"), "--recompute full or moe");
  EXPECT_REFUSED(experts_job("--dp 8 --ep 8 --set delay_wgrad_compute=true"), "needs --ep-overlap");
}

TEST(CudaGraphs, RemoveTheHostsTimeByScope) {
  const auto host_s = [](std::string_view flags) {
    return predicted(small_job("--experts 8 --top-k 2 --dp 8 --ep 8 " + std::string(flags))).stages[0].time.host_s;
  };
  EXPECT_LT(host_s("--cuda-graphs --set cuda_graph_modules=attn"), 0.95 * host_s(""));
  EXPECT_LT(host_s("--cuda-graphs"), host_s("--cuda-graphs --set cuda_graph_modules=attn"));
  const std::string padded = "--set moe_expert_capacity_factor=1 ";
  EXPECT_LT(host_s(padded + "--cuda-graphs"), 0.4 * host_s(padded));
  EXPECT_REFUSED(experts_job("--cuda-graphs --set cuda_graph_modules=full"), "padded to a capacity");
  EXPECT_REFUSED(experts_job("--cuda-graphs --set cuda_graph_modules=ffn"), "must be full, or list");
}

TEST(RecomputationByModule, DropsWhatEachModuleSaves) {
  const auto dropped = [](std::string_view modules) {
    const std::string flags = "--dp 8 --ep 8 --layers ";
    const std::string recompute = " --recompute selective --set recompute_modules=" + std::string(modules);
    const auto of_a_layer = [&](const std::string& more) {
      return activations_of(experts_job(flags + "3" + more)) - activations_of(experts_job(flags + "2" + more));
    };
    return of_a_layer("") - of_a_layer(recompute);
  };
  constexpr Count states = Count{4096} * 2048 * 2;
  constexpr Count activated = Count{4096} * 8 * 1024 * 2;
  EXPECT_EQ(dropped("moe_act"), activated);
  EXPECT_EQ(dropped("layernorm"), states);  // That before attention is part of a linear.
  EXPECT_GT(dropped("moe"), 8 * states + 3 * activated - 1);
  EXPECT_EQ(dropped("moe,layernorm"), dropped("moe") + states);
  const auto dispatches = [](std::string_view flags) {
    return calls_for(workload_of(experts_job("--dp 8 --ep 8 " + std::string(flags))), 0, "dispatch tokens").size();
  };
  EXPECT_EQ(dispatches("--recompute moe"), 2 * dispatches(""));
}

TEST(Nvfp4, IsFasterAndSmallerThanFp8AndNeedsBlackwell) {
  const std::string flags = "--hidden 8192 --ffn 28672 --heads 64 --seq-len 8192 --micro-batches 8 --dtype ";
  const Job narrow = small_job(flags + "nvfp4");
  EXPECT_LT(predicted(narrow, "gb200").step_time_s, predicted(small_job(flags + "mxfp8"), "gb200").step_time_s);
  EXPECT_LT(activations_of(narrow), activations_of(small_job(flags + "mxfp8")));
  EXPECT_EQ(predicted(narrow, "gb200").peak_flops, 1e16);
  EXPECT_THROW(predicted(narrow, "h100"), InputError);
}

TEST(ShardedGradients, AreWholeForOneChunkAtATimeAndCannotBeExported) {
  const std::string flags = "--layers 32 --dp 16 --pp 4 --vpp 8 --micro-batches 8 --vocab 128 --zero-stage ";
  const Job job = small_job(flags + "2");
  const Workload sharded = workload_of(job);
  const Workload whole = workload_of(small_job(flags + "1"));
  const Count rank = 16;
  EXPECT_NEAR(static_cast<double>(peak_bytes(sharded, rank, MemoryKind::gradients)) /
                  static_cast<double>(peak_bytes(whole, rank, MemoryKind::gradients)),
              1.0 / 8 + 1.0 / 16, 0.01);
  EXPECT_EQ(calls_for(sharded, rank, "gradients").size(), 8 * 2);  // For each layer and group of micro-batches.
  Warnings warnings;
  EXPECT_THROW(to_megatron_flags(job, 8, warnings), InputError);
}

TEST(StandaloneMtp, LeavesOnlyTheHeadsToTheLastStage) {
  const Job job =
      experts_job("--pp 4 --micro-batches 4 --mtp-layers 1 --set pipeline_model_parallel_layout=Et*4|t*4|m|L");
  const Workload workload = workload_of(job);
  EXPECT_EQ(calls_for(workload, 0, "tied embedding gradients").size(), 1);
  EXPECT_EQ(calls_for(workload, 2, "tied embedding gradients").size(), 1);
  EXPECT_EQ(peak_bytes(workload, 3, MemoryKind::weights), Count{1024} * 2048 * 2);
  EXPECT_REFUSED(experts_job("--pp 4 --mtp-layers 1 --stage-layers 4,4,0,0"), "would be empty");
}

TEST(NewerOptions, GiveSoundWorkloadsThatFilesAndScriptsKeepAndBoundsStayBelow) {
  const std::string latent =
      "--kv-lora-rank 64 --q-lora-rank 96 --rope-dim 16 --shared-expert-ffn 512 --dense-layers 1 ";
  for (const std::string& more : std::vector<std::string>{
           "--dispatcher deepep --router-groups 8 --top-groups 4 --set moe_deepep_num_sms=24 --recompute moe",
           "--dispatcher hybridep --ep-overlap --cuda-graphs --dtype mxfp8 --set moe_fp8_dispatch=false --pp 2 --vpp 2",
           "--ep-overlap --pp 4 --vpp 2 --set overlap_p2p_comm=false --set delay_wgrad_compute=false --overlap",
           "--ep-overlap --tp 2 --sequence-parallel --overlap --mtp-layers 1",
           latent + "--recompute selective --set recompute_modules=mla_up_proj,mlp,moe_act,layernorm,shared_experts",
           latent + "--ep-overlap --pp 4 --mtp-layers 1 --set pipeline_model_parallel_layout=Et|t|t|t|tt|tt|m|L",
           ("--dtype nvfp4 --set fp4_param_gather=true --cuda-graphs --recompute full --set "
            "moe_expert_capacity_factor=1")}) {
    SCOPED_TRACE(more);
    const Job job = experts_job("--dp 8 --ep 8 --micro-batches 12 " + more);
    const Workload workload = workload_of(job);
    EXPECT_EQ(find_fault(workload), std::nullopt);
    const Cluster cluster = *find_cluster_preset("b200");
    const Prediction prediction = predict(workload, cluster);

    std::ostringstream file;
    write_workload_file(workload, file);
    const std::string text = file.str();
    Input input(text, "workload.json");
    const Prediction from_file = predict(read_workload_file(input), cluster);
    EXPECT_EQ(from_file.step_time_s, prediction.step_time_s);
    EXPECT_EQ(from_file.peak_flops, prediction.peak_flops);

    Warnings warnings;
    const Options options = read_megatron_script(to_megatron_flags(job, 8, warnings), "run.sh", {}, warnings);
    const Job from_script = make_job(options, make_model(options), warnings);
    EXPECT_TRUE(megatron::settings_of(from_script) == megatron::settings_of(job));
    EXPECT_EQ(predicted(from_script, "b200").step_time_s, prediction.step_time_s);

    const Framework& framework = megatron_framework();
    const Implementation implementation = framework.implement(job);
    const Bounds bounds = lower_bounds(framework.parallelize(job, implementation.tree),
                                       LayerCosts(job, implementation, {}, costs_for(workload, cluster)));
    EXPECT_LE(bounds.step_time_s, prediction.step_time_s);
    EXPECT_LE(static_cast<double>(bounds.memory_bytes), prediction.peak_memory_gib * 0x1p30);
  }
}

}  // namespace
}  // namespace tutti
