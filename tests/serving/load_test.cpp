#include "serving.hpp"

namespace tutti {
namespace {

LoadFigures figures_of(const std::string& words) {
  Engine engine(served(words), h100());
  return predict_load(engine);
}

TEST(Load, OfOneClientIsItsPrefillAndThenItsDecodes) {
  Engine engine(served("model=llama-3-8b prompt_len=1000 output_len=100"), h100());
  const double prefill_s = engine.step_s({.prompts = 1, .prompt_tokens = 1000});
  const double decode_s = engine.step_s({.decodes = 1, .context = 1050});
  const LoadFigures steady = predict_load(engine);
  EXPECT_NEAR(steady.ttft_s, front_end_s(h100()) + prefill_s, 1e-9);
  EXPECT_NEAR(steady.tpot_s, decode_s, 1e-9);
  EXPECT_NEAR(figures_of("model=llama-3-8b prompt_len=1000 output_len=100 one_batch=true").output_tokens_per_s,
              100 / (prefill_s + 99 * decode_s), 1e-6);
  EXPECT_EQ(decode_s,
            predict(keywords("model=llama-3-8b phase=decode seq_len=1050")).data.at("step_time_s").as_number());
}

/// Follows the scheduler step by step, for clients that send so many requests each.
LoadFigures scheduled(Engine& engine) {
  struct Request {
    double sent_s = 0;
    double first_s = 0;
    Count done = 0;
    Count left = 0;  ///< Of its client's requests.
  };
  const ServerLoad& load = engine.job().load;
  const double way_s = load.requests == 1 ? 0 : front_end_s(engine.cluster());
  const Count fitting = engine.require_room().sequences;
  std::deque<Request> waiting(load.concurrency, {.left = load.requests});
  std::vector<Request> running;
  LoadFigures sums;
  double now_s = 0;
  while (!waiting.empty() || !running.empty()) {
    if (running.empty()) now_s = std::max(now_s, waiting.front().sent_s + way_s);
    StepBatch step{.context = load.prompt_len + load.output_len / 2};
    step.decodes = std::ranges::count_if(running, [&](const Request& each) { return each.done >= load.prompt_len; });
    Count budget = engine.limits().step_tokens - step.decodes;
    const auto advance = [&](Request& request) {
      const Count piece = std::min(budget, load.prompt_len - request.done);
      request.done += piece > 0 ? piece : request.done >= load.prompt_len ? 1 : 0;
      budget -= std::max<Count>(piece, 0);
    };
    for (Request& request : running) advance(request);
    for (; budget > 0 && std::ssize(running) < fitting && !waiting.empty() && waiting.front().sent_s + way_s <= now_s;
         waiting.pop_front())
      advance(running.emplace_back(waiting.front()));
    const Count prompt_tokens = engine.limits().step_tokens - step.decodes - budget;
    now_s += engine.step_s(prompt_tokens > 0 ? with_prompts(step, static_cast<double>(prompt_tokens), load.prompt_len)
                                             : step);
    std::erase_if(running, [&](Request& request) {
      if (request.done == load.prompt_len) request.first_s = now_s;
      if (request.done < load.prompt_len + load.output_len - 1) return false;
      sums.ttft_s += request.first_s - request.sent_s;
      sums.tpot_s += (now_s - request.first_s) / static_cast<double>(load.output_len - 1);
      if (request.left > 1) waiting.push_back({.sent_s = now_s, .left = request.left - 1});
      return true;
    });
  }
  const auto requests = static_cast<double>(load.concurrency * load.requests);
  return {sums.ttft_s / requests, sums.tpot_s / requests, requests * static_cast<double>(load.output_len) / now_s};
}

// Requests of one length stay in bunches, which lengthens the scheduler's first tokens unless they queue anyway.
TEST(Load, AgreesWithTheSchedulerStepByStep) {
  for (const auto& [words, first_token_within] :
       {std::pair("prompt_len=1000 output_len=50 concurrency=64 one_batch=true", 0.1),
        {"prompt_len=20000 output_len=20 concurrency=60 one_batch=true", 0.1},
        {"prompt_len=8000 output_len=100 concurrency=24", 0.5},
        {"prompt_len=8000 output_len=200 concurrency=150", 0.15},
        {"prompt_len=30000 output_len=4 concurrency=10", 0.15}}) {
    SCOPED_TRACE(words);
    Engine engine(served(std::string("model=llama-3-8b ") + words), h100());
    const LoadFigures ours = predict_load(engine);
    const LoadFigures followed = scheduled(engine);
    EXPECT_NEAR(ours.output_tokens_per_s / followed.output_tokens_per_s, 1, 0.06);
    EXPECT_NEAR(ours.tpot_s / followed.tpot_s, 1, 0.2);
    EXPECT_NEAR(ours.ttft_s / followed.ttft_s, 1, first_token_within);
  }
}

TEST(Load, BeyondTheCacheOnlyQueues) {
  const std::string job = "model=llama-3-8b prompt_len=7680 output_len=512 concurrency=";
  const LoadFigures full = figures_of(job + "100");
  const LoadFigures twice = figures_of(job + "200");
  EXPECT_EQ(figures_of(job + "40").queue_s, 0);
  EXPECT_DOUBLE_EQ(twice.tpot_s, full.tpot_s);
  EXPECT_DOUBLE_EQ(twice.output_tokens_per_s, full.output_tokens_per_s);
  EXPECT_NEAR(twice.ttft_s - full.ttft_s, 100 * 512 / full.output_tokens_per_s, 1e-6);
}

TEST(Load, OnDenseReplicasIsDivided) {
  const std::string job = "model=llama-3-8b prompt_len=500 output_len=200 ";
  const LoadFigures one = figures_of(job + "concurrency=16");
  const LoadFigures four = figures_of(job + "concurrency=64 dp=4");
  EXPECT_DOUBLE_EQ(four.tpot_s, one.tpot_s);
  EXPECT_DOUBLE_EQ(four.output_tokens_per_s, 4 * one.output_tokens_per_s);
}

TEST(Load, OnAPipelineGainsThroughputButNoSpeed) {
  const std::string job = "model=llama-3-8b prompt_len=500 output_len=200 ";
  const LoadFigures one = figures_of(job + "concurrency=16");
  const LoadFigures staged = figures_of(job + "concurrency=64 pp=4");
  EXPECT_GT(staged.tpot_s, one.tpot_s);
  EXPECT_GT(staged.output_tokens_per_s, 1.5 * one.output_tokens_per_s);
}

TEST(Load, ComesFromAStoredJobAsFromItsFlags) {
  for (const std::string words :
       {"prompt_len=9 output_len=7 concurrency=3 requests_per_client=4 kv_dtype=fp8 cuda_graphs=false",
        "prompt_len=9 output_len=7 one_batch=true", "phase=decode batch=3 seq_len=9"}) {
    const Job job = served("model=mixtral-8x7b tp=2 dp=2 " + words);
    Options stored = read_job_file(to_job_file(job), "job.yaml");
    Warnings warnings;
    EXPECT_EQ(to_value(options_of(load_job(stored, warnings))), to_value(options_of(job)));
  }
}

const std::string planned_load =
    "model=qwen3-30b-a3b gpus=8 max_pp=2 prompt_len=4000 output_len=500 max_ttft_ms=900 max_tpot_ms=15 ";

TEST(ServingPlan, MeetsItsLimitsAndGoesBackIntoPredict) {
  const Value layouts = plan(keywords(planned_load + "top=all")).data.at("layouts");
  std::array<int, 2> kinds{};
  double last = HUGE_VAL;
  for (const Value& layout : layouts.as_array()) {
    SCOPED_TRACE(layout.at("flags").as_string());
    EXPECT_LE(layout.at("ttft_ms").as_number(), 900);
    EXPECT_LE(layout.at("tpot_ms").as_number(), 15);
    EXPECT_LE(layout.at("output_tokens_per_s").as_number(), last);
    last = layout.at("output_tokens_per_s").as_number();
    const auto gpus_of = [](const Value& pool) { return pool.at("servers").as_count() * pool.at("gpus").as_count(); };
    const Value* prefill = layout.find("prefill");
    EXPECT_LE(gpus_of(layout) + (prefill != nullptr ? gpus_of(*prefill) : 0), 8);
    ++kinds.at(prefill != nullptr ? 1 : 0);
    const Value again = predict(Value(layout.at("options")).set("model", "qwen3-30b-a3b").set("cluster", "h100")).data;
    if (prefill == nullptr) {
      EXPECT_EQ(again.at("ttft_ms"), layout.at("ttft_ms"));
      EXPECT_EQ(again.at("tpot_ms"), layout.at("tpot_ms"));
    } else if (layout.at("pp").as_count() == 1) {
      EXPECT_DOUBLE_EQ(again.at("step_time_s").as_number() * 1e3, layout.at("tpot_ms").as_number());
    }
  }
  EXPECT_THAT(kinds, testing::Each(testing::Gt(3)));
}

TEST(ServingPlan, FindsWhatTryingEveryLoadFinds) {
  const std::string load = "model=llama-3-8b prompt_len=2000 output_len=300 ";
  double best = 0;
  for (const Count tp : {1, 2, 4}) {
    Engine engine(served(load + fmt::format("tp={}", tp)), h100());
    for (Count clients = 1; clients < 100; ++clients) {
      const LoadFigures figures = predict_load(engine, {2000, 300, clients, 10}, engine.require_room().sequences);
      if (figures.tpot_s <= 0.009) best = std::max(best, figures.output_tokens_per_s / static_cast<double>(tp));
    }
  }
  const Value found =
      plan(keywords(load + "gpus=4 pp=1 max_tpot_ms=9 disaggregated=false")).data.at("layouts").as_array().at(0);
  EXPECT_NEAR(found.at("output_tokens_per_s_per_gpu").as_number() / best, 1, 0.01);
}

TEST(ServingPlan, MovesTheCacheOverEachGpusShareOfTheNetwork) {
  const Value best =
      plan(keywords("model=llama-3-70b gpus=16 tp=8 pp=1 prompt_len=8192 output_len=500 disaggregated=true"))
          .data.at("layouts")
          .as_array()
          .at(0);
  // 2.7 GB over eight links of 400 Gbit/s.
  EXPECT_NEAR(best.at("cache_transfer_ms").as_number() * h100().constants.network.efficiency, 6.71, 0.01);
}

TEST(ServingPlan, SaysHowNearItCameToLimitsThatNothingMeets) {
  const Value found = plan(keywords("model=llama-3-8b gpus=2 prompt_len=100 output_len=10 max_tpot_ms=0.1")).data;
  EXPECT_TRUE(found.at("layouts").as_array().empty());
  EXPECT_THAT(found.at("advice").as_array().at(0).as_string(), testing::HasSubstr("each later one at least"));
}

}  // namespace
}  // namespace tutti
