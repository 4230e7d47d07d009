#include "transport/launch/launcher.hpp"

#include <map>

#include "support/errors.hpp"
#include "transport/ranks.hpp"

namespace tutti {
namespace {

Environment holding(std::map<std::string, std::string> variables) {
  return [kept = std::move(variables)](const char* name) { return kept.contains(name) ? kept.at(name) : ""; };
}

Endpoint endpoint_in(const Environment& environment) {
  return rendezvous_of(*find_launch(environment), {}, environment).value().endpoint;
}

TEST(Launcher, ABatchScriptIsNoRank) {
  EXPECT_FALSE(find_launch(holding({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "8"}})));
}

TEST(Launcher, TorchrunWithinSrunWinsAndLeavesItsOwnPortAlone) {
  const Environment environment = holding({{"SLURM_PROCID", "1"},
                                           {"SLURM_STEP_NUM_TASKS", "2"},
                                           {"TORCHELASTIC_RUN_ID", "x"},
                                           {"RANK", "9"},
                                           {"WORLD_SIZE", "16"},
                                           {"LOCAL_WORLD_SIZE", "8"},
                                           {"MASTER_ADDR", "head"},
                                           {"MASTER_PORT", "29500"}});
  EXPECT_EQ(find_launch(environment)->rank, 9);
  EXPECT_EQ(endpoint_in(environment).describe(), "head:29501");
}

TEST(Launcher, SrunMeetsOnItsFirstHostOrWithoutTheNetwork) {
  const auto step = [](const char* hosts, const char* tasks_per_node) {
    return holding({{"SLURM_PROCID", "1"},
                    {"SLURM_STEP_NUM_TASKS", "4"},
                    {"SLURM_STEP_NODELIST", hosts},
                    {"SLURM_STEP_TASKS_PER_NODE", tasks_per_node},
                    {"SLURM_JOB_ID", "7"}});
  };
  EXPECT_EQ(endpoint_in(step("gpu-[003-006,010],login", "2(x2)")).host, "gpu-003");
  EXPECT_EQ(endpoint_in(step("r[1,2]n[07-08]", "1(x4)")).host, "r1n07");
  EXPECT_TRUE(endpoint_in(step("gpu-1", "4")).is_local());
}

TEST(Launcher, SrunStaysSrunWhenAHookRepeatsItsNumbers) {
  const auto task = [](const char* world_size) {
    return holding({{"SLURM_PROCID", "1"}, {"SLURM_STEP_NUM_TASKS", "2"}, {"RANK", "1"}, {"WORLD_SIZE", world_size}});
  };
  EXPECT_EQ(find_launch(task("2"))->launcher, "srun");
  EXPECT_EQ(find_launch(task("16"))->launcher, "torchrun");
}

TEST(Launcher, PalsIsAnMpirunAndLeavesRankZerosAddressToMpi) {
  const Environment environment = holding({{"PMI_RANK", "5"}, {"PMI_SIZE", "8"}, {"PMI_LOCAL_SIZE", "4"}});
  const Launch launch = find_launch(environment).value();
  EXPECT_EQ(std::tuple(launch.launcher, launch.rank, launch.size, launch.one_host), std::tuple("mpirun", 5, 8, false));
  EXPECT_FALSE(rendezvous_of(launch, {}, environment));
}

TEST(Launcher, RefusesWhatMakesNoSense) {
  EXPECT_REFUSED(find_launch(holding({{"RANK", "4"}, {"WORLD_SIZE", "4"}})),
                 "RANK=4 must be a whole number from 0 to 3");
  EXPECT_REFUSED(listen_on({"0.0.0.0", 1234}), "it stands for every address");
  EXPECT_REFUSED(read_options({{"rendezvous", "head"}}, read_running_options), "must be HOST:PORT");
  EXPECT_REFUSED(read_options({{"transport", "glo"}}, read_running_options), "did you mean gloo?");
  EXPECT_EQ(parse_endpoint("[::1]:80")->host, "::1");
  EXPECT_FALSE(parse_endpoint("head:65536"));
}

}  // namespace
}  // namespace tutti
