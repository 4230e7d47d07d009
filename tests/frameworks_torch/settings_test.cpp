#include "jobs.hpp"

namespace tutti {
namespace {

using ::testing::HasSubstr;

TEST(Settings, AllBadOnesComeInOneMessage) {
  const std::pair<std::string_view, std::vector<std::string_view>> cases[] = {
      {"ddp", {"bucket_cap_mb=-1", "no_sync=maybe", "comm_hook=powersgd"}},
      {"fsdp2", {"mesh_shape=1,2,2", "reshard_after_forward=0", "reduce_dtype=int8"}},
      {"deepspeed", {"reduce_bucket_size=many", "communication_data_type=int8", "gradient_clipping=-1"}},
      {"nanotron", {"pp_engine=zb", "clip_grad=tight", "make_vocab_size_divisible_by=0"}},
      {"megatron", {"ddp_bucket_size=0", "exp_avg_dtype=bf16", "hidden_dropout=2"}},
  };
  for (const auto& [framework, settings] : cases) {
    const std::string flags =
        fmt::format("--gpus 4 --global-batch 4 --framework {} --set {}", framework, join(settings, " --set "));
    const std::string message = message_of<OptionErrors>([&] { small_job(flags); });
    EXPECT_THAT(message, HasSubstr("3 options are missing or bad")) << framework;
    for (const std::string_view setting : settings) EXPECT_THAT(message, HasSubstr(replace_all(setting, "=", " ")));
  }
}

}  // namespace
}  // namespace tutti
