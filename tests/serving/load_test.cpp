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

/// Follows the scheduler step by step, for clients that send so many requests each. It starts a step whenever fewer
/// than the stages are under way and any request can go on, and otherwise waits for the oldest. The last stage is the
/// slowest, and the others take equal times.
class Scheduler {
 public:
  explicit Scheduler(Engine& engine)
      : engine_(engine),
        load_(engine.job().load),
        way_s_(load_.requests == 1 ? 0 : front_end_s(engine.cluster())),
        fitting_(engine.require_room().sequences),
        waiting_(load_.concurrency, {.left = load_.requests}),
        free_s_(engine.job().layout.pp) {}

  LoadFigures run() && {
    while (!waiting_.empty() || !running_.empty()) {
      if (running_.empty()) now_s_ = std::max(now_s_, waiting_.front().sent_s + way_s_);
      if (ends_s_.size() == free_s_.size() || !start_step()) end_step();
    }
    const auto requests = static_cast<double>(load_.concurrency * load_.requests);
    return {sums_.ttft_s / requests, sums_.tpot_s / requests,
            requests * static_cast<double>(load_.output_len) / now_s_};
  }

 private:
  struct Request {
    double sent_s = 0;
    double first_s = 0;
    Count done = 0;  ///< Tokens that were scheduled.
    Count left = 0;  ///< Of its client's requests.
    std::optional<Count> awaited_step;
  };

  bool start_step() {
    StepBatch step{.context = load_.prompt_len + load_.output_len / 2};
    Count budget = engine_.limits().step_tokens;
    const auto advance = [&](Request& request) {
      if (request.awaited_step || budget == 0) return;
      const Count tokens = std::clamp<Count>(load_.prompt_len - request.done, 1, budget);
      step.decodes += request.done >= load_.prompt_len ? 1 : 0;
      request.done += tokens;
      budget -= tokens;
      if (request.done >= load_.prompt_len) request.awaited_step = ended_ + std::ssize(ends_s_);
    };
    for (Request& request : running_) advance(request);
    for (; budget > 0 && std::ssize(running_) < fitting_ && !waiting_.empty() &&
           waiting_.front().sent_s + way_s_ <= now_s_;
         waiting_.pop_front())
      advance(running_.emplace_back(waiting_.front()));
    if (budget == engine_.limits().step_tokens) return false;
    if (const Count tokens = engine_.limits().step_tokens - step.decodes - budget; tokens > 0)
      step = with_prompts(step, static_cast<double>(tokens), load_.prompt_len);
    double end_s = now_s_;
    const double slowest_s = engine_.interval_s(step);
    for (double& free_s : free_s_) {
      const double stage_s = &free_s == &free_s_.back()
                                 ? slowest_s
                                 : (engine_.step_s(step) - slowest_s) / static_cast<double>(free_s_.size() - 1);
      end_s = free_s = std::max(end_s, free_s) + stage_s;
    }
    ends_s_.push_back(end_s);
    return true;
  }

  void end_step() {
    now_s_ = ends_s_.front();
    ends_s_.pop_front();
    std::erase_if(running_, [&](Request& request) {
      if (request.awaited_step != ended_) return false;
      request.awaited_step.reset();
      if (request.done == load_.prompt_len) request.first_s = now_s_;
      if (request.done < load_.prompt_len + load_.output_len - 1) return false;
      sums_.ttft_s += request.first_s - request.sent_s;
      sums_.tpot_s += (now_s_ - request.first_s) / static_cast<double>(load_.output_len - 1);
      if (request.left > 1) waiting_.push_back({.sent_s = now_s_, .left = request.left - 1});
      return true;
    });
    ++ended_;
  }

  Engine& engine_;
  const ServerLoad& load_;
  double way_s_;
  Count fitting_;
  std::deque<Request> waiting_;
  std::vector<Request> running_;
  std::vector<double> free_s_;  ///< By stage.
  std::deque<double> ends_s_;   ///< Of the steps under way.
  Count ended_ = 0;
  double now_s_ = 0;
  LoadFigures sums_;
};

// Requests of one length stay in bunches, which lengthens the scheduler's first tokens unless they queue anyway. It
// can double them, where published measurements show no such thing.
TEST(Load, AgreesWithTheSchedulerStepByStep) {
  for (const auto& [words, first_token_within] :
       {std::pair("prompt_len=1000 output_len=50 concurrency=64 one_batch=true", 0.1),
        {"prompt_len=20000 output_len=20 concurrency=60 one_batch=true", 0.1},
        {"prompt_len=8000 output_len=100 concurrency=24", 0.6},
        {"prompt_len=8000 output_len=200 concurrency=150", 0.15},
        {"prompt_len=30000 output_len=4 concurrency=10", 0.15},
        {"prompt_len=8000 output_len=200 concurrency=150 requests_per_client=2", 0.15}}) {
    SCOPED_TRACE(words);
    Engine engine(served(std::string("model=llama-3-8b ") + words), h100());
    const LoadFigures ours = predict_load(engine);
    const LoadFigures followed = Scheduler(engine).run();
    EXPECT_NEAR(ours.output_tokens_per_s / followed.output_tokens_per_s, 1, 0.06);
    EXPECT_NEAR(ours.tpot_s / followed.tpot_s, 1, 0.2);
    EXPECT_NEAR(ours.ttft_s / followed.ttft_s, 1, first_token_within);
  }
}

// The few clients of a steady load stay in one bunch, for whose prompts they wait longer than predicted.
TEST(Load, OnAPipelineAgreesWithTheScheduler) {
  for (const auto& [words, first_token_within] :
       {std::pair("pp=4 prompt_len=100000 output_len=100", 0.05),
        {"pp=4 prompt_len=100000 output_len=100 concurrency=3", 0.5},
        {"pp=4 prompt_len=100000 output_len=100 concurrency=8", 0.3},
        {"pp=2 prompt_len=50000 output_len=100 concurrency=4", 0.5},
        {"pp=4 prompt_len=30000 output_len=4 concurrency=10", 0.15},
        {"pp=4 prompt_len=100000 output_len=100 concurrency=4 one_batch=true", 0.1},
        {"pp=4 prompt_len=1000 output_len=50 concurrency=64 one_batch=true", 0.1},
        {"pp=4 prompt_len=100 output_len=50 concurrency=64 one_batch=true", 0.1}}) {
    SCOPED_TRACE(words);
    Engine engine(served(std::string("model=llama-3-8b ") + words), h100());
    const LoadFigures ours = predict_load(engine);
    const LoadFigures followed = Scheduler(engine).run();
    EXPECT_NEAR(ours.output_tokens_per_s / followed.output_tokens_per_s, 1, first_token_within / 2);
    EXPECT_NEAR(ours.tpot_s / followed.tpot_s, 1, 0.2);
    EXPECT_NEAR(ours.ttft_s / followed.ttft_s, 1, first_token_within);
  }
}

TEST(Load, BeyondTheCacheStartsAsOneBatchDoes) {
  const std::string job = "model=llama-3-8b prompt_len=7680 output_len=512 concurrency=200 requests_per_client=";
  const double first_s = figures_of(job + "1").ttft_s + front_end_s(h100());
  const double later_s = figures_of(job + "1000000").ttft_s;
  EXPECT_GT(later_s, 1.5 * first_s);
  EXPECT_NEAR(figures_of(job + "2").ttft_s, (first_s + later_s) / 2, 1e-3);
}

TEST(Load, OnReplicasWithExpertsCountsNoPromptsOfIdleOnes) {
  const std::string job = "model=qwen3-30b-a3b dp=8 ep=8 prompt_len=8000 output_len=500 ";
  Engine engine(served(job), h100());
  // One replica's prompt, and a dummy token of each other.
  EXPECT_NEAR(predict_load(engine).ttft_s - front_end_s(h100()),
              engine.step_s({.prompts = 1, .prompt_tokens = 8000, .mean_tokens = 1001}), 1e-9);
  for (const Count requests : {1, 10}) {
    double last_s = 0;
    for (const Count clients : {1, 2, 4, 8, 16}) {
      const double ttft_s = predict_load(engine, {8000, 500, clients, requests}, 50).ttft_s;
      EXPECT_GT(ttft_s, last_s) << clients << " clients of " << requests;
      last_s = ttft_s;
    }
  }
}

TEST(Load, BeyondTheCacheOnlyQueues) {
  const std::string job = "model=llama-3-8b prompt_len=7680 output_len=512 requests_per_client=1000000 concurrency=";
  const LoadFigures full = figures_of(job + "100");
  const LoadFigures twice = figures_of(job + "200");
  EXPECT_EQ(figures_of(job + "40").queue_s, 0);
  EXPECT_DOUBLE_EQ(twice.tpot_s, full.tpot_s);
  EXPECT_DOUBLE_EQ(twice.output_tokens_per_s, full.output_tokens_per_s);
  EXPECT_NEAR(twice.ttft_s - full.ttft_s, 100 * 512 / full.output_tokens_per_s, 1e-4);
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

TEST(ServingPlan, LetsThePoolForPrefillSetTheRate) {
  const std::string job = "model=llama-3-8b tp=1 prompt_len=32000 output_len=10 disaggregated=true ";
  for (const Count stages : {1, 2}) {
    const std::string degree = fmt::format("pp={} ", stages);
    const Value best =
        plan(keywords(job + degree + fmt::format("gpus={}", 2 * stages))).data.at("layouts").as_array().at(0);
    Engine engine(served("model=llama-3-8b prompt_len=32000 output_len=10 " + degree), h100());
    const double prompt_s = 4 * engine.interval_s(with_prompts({}, 8000, 32000));
    EXPECT_NEAR(best.at("output_tokens_per_s").as_number(), 10 / prompt_s, 1e-6);
    // Two clients keep it busy, so each waits for less than the other's prompt.
    EXPECT_EQ(best.at("concurrency").as_count(), 2);
    EXPECT_THAT(best.at("ttft_ms").as_number() / 1e3 / prompt_s, testing::AllOf(testing::Gt(1), testing::Lt(2.1)));
  }
}

TEST(ServingPlan, WarnsOfTheJobAsPredictDoes) {
  const std::string job = "model=gpt2 prompt_len=4000 output_len=200 ";
  const std::vector<std::string> warnings = predict(keywords(job)).warnings;
  EXPECT_THAT(warnings, testing::ElementsAre(testing::HasSubstr("table of 1024 positions")));
  EXPECT_EQ(plan(keywords(job + "gpus=2")).warnings, warnings);
}

TEST(ServingPlan, SaysHowNearItCameToLimitsThatNothingMeets) {
  const Value found = plan(keywords("model=llama-3-8b gpus=2 prompt_len=100 output_len=10 max_tpot_ms=0.1")).data;
  EXPECT_TRUE(found.at("layouts").as_array().empty());
  EXPECT_THAT(found.at("advice").as_array().at(0).as_string(), testing::HasSubstr("each later one at least"));
}

}  // namespace
}  // namespace tutti
