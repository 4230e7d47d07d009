#include "sweep/templates.hpp"

#include <algorithm>

#include "inputs/job_export.hpp"
#include "io/yaml.hpp"

namespace tutti::sweep {
namespace {

constexpr Template ready_templates[] = {
    {"megatron", "megatron", "pretrain_gpt.py",
     R"sh(export CUDA_DEVICE_MAX_CONNECTIONS=${CUDA_DEVICE_MAX_CONNECTIONS:-1}
# Takes MEGATRON_ARGS from the config, without its own launch.
torchrun() { :; }
source "$SWEEP_CONFIG"
unset -f torchrun
data=(--mock-data --tokenizer-type NullTokenizer)
[[ ${SWEEP_ARGS[*]} == *-data-path* ]] && data=()
with_torchrun "$SWEEP_PROGRAM" "${MEGATRON_ARGS[@]}" "${data[@]}" --train-iters $((SWEEP_WARMUPS + SWEEP_STEPS)) \
  --lr 1e-4 --split 99,1,0 --log-interval 1 --eval-interval 10000000 --eval-iters 0 "${SWEEP_ARGS[@]}"
)sh"},
    {"nanotron", "nanotron", "run_train.py", R"sh(export CUDA_DEVICE_MAX_CONNECTIONS=${CUDA_DEVICE_MAX_CONNECTIONS:-1}
with_torchrun "$SWEEP_PROGRAM" --config-file "$SWEEP_CONFIG" "${SWEEP_ARGS[@]}"
)sh"},
    {"deepspeed", "deepspeed", "train.py",
     R"sh(with_torchrun "$SWEEP_PROGRAM" --deepspeed --deepspeed_config "$SWEEP_CONFIG" "${SWEEP_ARGS[@]}"
)sh"},
    {"replay", "", "",
     R"sh(with_tutti replay --from "$SWEEP_JOB" --steps "$SWEEP_STEPS" --warmups "$SWEEP_WARMUPS" "${SWEEP_ARGS[@]}"
)sh"},
};

// Training on random tokens needs neither data nor a tokenizer, and takes the same time.
std::string runnable_nanotron_config(const std::string& exported, Count steps) {
  Value config = parse_yaml(exported, "nanotron's config");
  const auto add_to = [&](std::string_view section, std::string_view key, Value value) {
    config.set(section, Value(config.at(section)).set(key, std::move(value)));
  };
  add_to("tokens", "train_steps", steps);
  add_to("tokens", "val_check_interval", -1);
  add_to("optimizer", "weight_decay", 0.01);
  add_to("optimizer", "learning_rate_scheduler",
         Value::object({{"learning_rate", 0.0003},
                        {"lr_warmup_steps", 1},
                        {"lr_warmup_style", "linear"},
                        {"lr_decay_steps", steps},
                        {"lr_decay_style", "cosine"},
                        {"min_decay_lr", 0.0001}}));
  add_to("logging", "log_level", "info");
  add_to("logging", "log_level_replica", "info");
  config.set("general",
             Value::object({{"project", "sweep"}, {"run", "sweep"}, {"seed", 42}, {"ignore_sanity_checks", true}}));
  config.set("checkpoints", Value::object({{"checkpoints_path", "checkpoints"},
                                           {"checkpoint_interval", steps + 1},
                                           {"save_initial_state", false},
                                           {"save_final_state", false}}));
  const Value data = Value::object({{"dataset", Value()}, {"num_loading_workers", 0}, {"seed", 42}});
  config.set("data_stages",
             Value::Array{Value::object({{"name", "random tokens"}, {"start_training_step", 1}, {"data", data}})});
  return to_yaml(config);
}

}  // namespace

const Template* find_template(std::string_view name) {
  const auto* found = std::ranges::find(ready_templates, name, &Template::name);
  return found == std::end(ready_templates) ? nullptr : found;
}

const Template& bench_template() {
  static constexpr Template bench{"bench", "", "", R"sh(largest=(--max-bytes 1G)
[[ $SWEEP_TRANSPORT == nccl ]] || largest=(--max-bytes 32M)
[[ " ${SWEEP_ARGS[*]}" != *" --sizes"* ]] || largest=()
with_tutti bench "$SWEEP_BENCH" "${largest[@]}" --iterations "$SWEEP_STEPS" --warmups "$SWEEP_WARMUPS" \
  "${SWEEP_ARGS[@]}"
)sh"};
  return bench;
}

ConfigFile framework_config(const Job& job, Count steps, Count node_gpus, Warnings& warnings) {
  if (job.framework == "megatron") return {"megatron.sh", export_job(job, "megatron", warnings, node_gpus)};
  if (job.framework == "deepspeed") return {"ds_config.json", export_job(job, "config", warnings)};
  if (job.framework == "fsdp2" || job.framework == "torchtitan")
    return {"torchtitan.toml", export_job(job, "torchtitan", warnings)};
  if (job.framework == "nanotron")
    return {"config.yaml", runnable_nanotron_config(export_job(job, "nanotron", warnings), steps)};
  return {};
}

}  // namespace tutti::sweep
