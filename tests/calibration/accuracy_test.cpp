// How far predictions lie from measured steps, and what they say of that.

#include <fmt/core.h>

#include <filesystem>
#include <numeric>

#include "cli/commands.hpp"
#include "cluster/error_estimate.hpp"
#include "inputs/cluster_file.hpp"
#include "inputs/run_table.hpp"
#include "support/errors.hpp"
#include "support/scratch.hpp"

namespace tutti {
namespace {

using testing::Contains;
using testing::HasSubstr;
using testing::IsEmpty;

class Accuracy : public testing::Test, protected Scratch {
 protected:
  static Options job_with(Options options) {
    options.fill_from({{"model", "llama-3.2-1b"}, {"seq_len", "4096"}, {"global_batch", "64"}, {"cluster", "h100"}});
    return options;
  }

  Value predicted(Options options) {
    options.fill_from({{"gpus", "8"}});
    return predict_command().run(job_with(std::move(options)), call_).data;
  }

  double step_s(Options options) { return predicted(std::move(options)).at("step_time_s").as_number(); }

  double range_of(Options options) {
    const Value answer = predicted(std::move(options));
    return answer.at("step_time_range_s").as_array()[1].as_number() / answer.at("step_time_s").as_number() - 1;
  }

  /// Calibrates on runs that each take so many times as long as predicted, on 1, 2, 4 and more GPUs.
  void calibrate(std::initializer_list<double> factors) {
    std::string table = "gpus,step_time_s\n";
    Count gpus = 1;
    for (const double factor : factors) {
      table += fmt::format("{},{}\n", gpus, factor * step_s({{"gpus", std::to_string(gpus)}}));
      gpus *= 2;
    }
    calibrate_on(table);
  }

  void calibrate_on(const std::string& table) {
    calibrate_command().run(job_with({{"files", file("runs.csv", table)}, {"save", path("c.yaml")}}), call_);
  }

  Invocation call_;
};

// The middle row of each source's table. The column `source` credits it. Its options are model-labelled.
TEST_F(Accuracy, NineInTenPublishedStepsLieInTheirRanges) {
  const std::string table = "data/published-steps.csv";
  const std::vector<TableRow> rows = read_run_table(table, {}, call_.warnings);
  const Value answer = predict_command().run({{"runs", table}}, call_).data;
  std::vector<double> errors;
  std::vector<std::string> outside;
  for (const Value& row : answer.at("rows").as_array()) {
    const TableRow& published = rows.at(errors.size());
    errors.push_back(row.at("step_time_s").as_number() / published.options.number("step_time_s").value_or(0) - 1);
    if (larger_over_smaller(errors.back()) > row.at("p90_error").as_number()) outside.push_back(published.id);
  }
  ASSERT_EQ(errors.size(), 18U);
  EXPECT_THAT(outside, testing::SizeIs(testing::Le(18U / 10)));
  EXPECT_LT(error_quantile(errors, 0.5), 0.07);
  EXPECT_NEAR(std::reduce(errors.begin(), errors.end()) / 18, 0, 0.04);
}

TEST_F(Accuracy, TheRangeIsWiderWhereFewerRunsWereMeasured) {
  const double usual = range_of({});
  EXPECT_GT(range_of({{"cluster", "h20"}}), usual);
  EXPECT_GT(range_of({{"framework", "nanotron"}}), usual);
  EXPECT_GT(range_of({{"model", "mixtral-8x7b"}, {"ep", "8"}}), usual);
  EXPECT_GT(range_of({{"gpus", "8192"}, {"global_batch", "8192"}}), range_of({{"gpus", "64"}}));
}

TEST_F(Accuracy, APredictionNamesWhatNoRunHad) {
  EXPECT_THAT(predicted({}).at("unmeasured").as_array(), IsEmpty());
  const Value answer = predicted({{"model", "deepseek-v2-lite"}, {"gpus", "16"}, {"network", "efa"}});
  EXPECT_THAT(answer.at("trust").as_string(), HasSubstr("No measured step had --network efa, nor latent attention."));
}

TEST_F(Accuracy, ACalibratedRangeFollowsItsOwnLeftOutErrors) {
  calibrate({1.1, 1.1, 1.1, 1.1, 1.1, 1.1});
  EXPECT_THAT(call_.warnings.messages(), IsEmpty());
  const double tight = range_of({{"cluster", path("c.yaml")}});
  EXPECT_LT(tight, range_of({}) / 2);
  EXPECT_GT(range_of({{"cluster", path("c.yaml")}, {"model", "deepseek-v2-lite"}}), 1.5 * tight);
  calibrate({1.3, 0.95, 1.3, 0.95, 1.3, 0.95});
  EXPECT_GT(range_of({{"cluster", path("c.yaml")}}), 2 * tight);
}

TEST_F(Accuracy, RepeatsOfOneJobDoNotNarrowTheRange) {
  std::string table = "gpus,step_time_s\n";
  for (int repeat = 0; repeat < 8; ++repeat) table += fmt::format("8,{}\n", step_s({}));
  calibrate_on(table);
  EXPECT_NEAR(range_of({{"cluster", path("c.yaml")}}), range_of({}), 1e-9);
}

TEST_F(Accuracy, RunsAboveThePeakAreRefused) {
  EXPECT_REFUSED(calibrate({1, 0.2}), "runs.csv:3: a step of");
  EXPECT_REFUSED(calibrate({0.2}), "the peak of h100-sxm-80gb is 989");
}

TEST_F(Accuracy, AFitThatStaysFarOffSavesNothing) {
  const auto fails = testing::ThrowsMessage<Error>(HasSubstr("no real cluster fits these runs"));
  EXPECT_THAT([&] { calibrate({1000, 1000, 1000}); }, fails);
  EXPECT_THAT([&] { calibrate({1, 6, 1, 6, 1, 6}); }, fails);
  EXPECT_FALSE(std::filesystem::exists(path("c.yaml")));
}

TEST_F(Accuracy, HalfTheSpeedPointsToAFault) {
  calibrate({2});
  EXPECT_THAT(call_.warnings.messages(), Contains(testing::AllOf(HasSubstr("2.00 times"), HasSubstr("tutti explain"))));
}

TEST_F(Accuracy, SlowGemmsPointToAFault) {
  calibrate_on(fmt::format("gpus,model,tp,step_time_s\n8,llama-3-8b,2,{}\n",
                           1.55 * step_s({{"model", "llama-3-8b"}, {"tp", "2"}})));
  EXPECT_THAT(call_.warnings.messages(), Contains(HasSubstr("tutti explain")));
}

TEST_F(Accuracy, OneWildRunIsNamed) {
  const auto with_one_in_milliseconds = [&] { calibrate({1, 1, 1000, 1, 1, 1}); };
  EXPECT_THAT(with_one_in_milliseconds, testing::ThrowsMessage<Error>(HasSubstr("runs.csv:4 takes")));
  EXPECT_FALSE(std::filesystem::exists(path("c.yaml")));
  calibrate({1, 1, 1, 4, 1, 1});
  EXPECT_THAT(call_.warnings.messages(), testing::ElementsAre(HasSubstr("runs.csv:5 takes")));
}

TEST_F(Accuracy, APredictionAboveThePeakIsWarnedOf) {
  const double slow_layout_s = step_s({{"tp", "8"}, {"recompute", "full"}});
  calibrate_on(fmt::format("gpus,tp,recompute,step_time_s\n8,8,full,{}\n", slow_layout_s / 4));
  ASSERT_GT(predicted({{"cluster", path("c.yaml")}}).at("mfu").as_number(), 1);
  EXPECT_THAT(call_.warnings.messages(), Contains(HasSubstr("beat the peak")));
}

TEST_F(Accuracy, ShortStepsOfZero3WaitForItsHooks) {
  const auto with_stage = [&](const char* stage) {
    return step_s({{"framework", "deepspeed"}, {"seq_len", "64"}, {"zero_stage", stage}});
  };
  EXPECT_GT(with_stage("3"), 2 * with_stage("1"));
}

TEST_F(Accuracy, AFullDeviceIsSlowerWhereTheAllocatorRetries) {
  for (const std::string framework : {"fsdp1", "fsdp2"}) {
    Options job{{"framework", framework}, {"micro_batch", "4"}};
    const Value roomy = predicted(job);
    const double taken_gib = roomy.at("peak_memory_gib").as_number() + roomy.at("reserved_gib").as_number();
    Cluster tight = *find_cluster_preset("h100");
    tight.device.memory_gib = taken_gib;
    save_cluster(tight, path("tight.yaml"));
    job.set("cluster", path("tight.yaml"));
    const double slowdown = framework == "fsdp1" ? tight.constants.device.retry_slowdown : 0;
    EXPECT_NEAR(step_s(job) / roomy.at("step_time_s").as_number(), 1 + slowdown, 0.01) << framework;
  }
}

}  // namespace
}  // namespace tutti
