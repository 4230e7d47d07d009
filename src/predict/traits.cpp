#include "predict/traits.hpp"

#include <array>

namespace tutti {
namespace {

void add_model_traits(const Model& model, Traits& traits) {
  if (model.has_experts()) traits.emplace_back("experts");
  if (model.find<LatentAttentionBlock>() != nullptr) traits.emplace_back("latent attention");
  bool is_sparse = model.find<CompressedAttentionBlock>() != nullptr;
  model.for_each<LatentAttentionBlock>([&](const auto& block) { is_sparse = is_sparse || block.indexer.top_k > 0; });
  if (is_sparse) traits.emplace_back("sparse attention");
  if (model.find<LinearAttentionBlock>() != nullptr) traits.emplace_back("linear attention");
  if (model.find<MambaBlock>() != nullptr) traits.emplace_back("Mamba");
  if (model.mtp.depth > 0) traits.emplace_back("multi-token prediction");
}

void add_job_traits(const Job& job, Traits& traits) {
  const Layout& layout = job.layout;
  const auto add = [&](bool holds, std::string_view flag, std::string_view value = {}) {
    if (holds) traits.emplace_back(flag).append(value);
  };
  add(true, job.framework);
  add(layout.cp > 1, "context parallelism");
  add(job.precision != Precision::bf16 && job.precision != Precision::fp16, "--dtype ", name_of(job.precision));
  add(job.finetuning.has_adapters(), "LoRA");
  add(job.finetuning.quantization != Quantization::none, "--storage-dtype ", name_of(job.finetuning.quantization));
  add(layout.offload != Offload::none, "offload");
  add(job.optimizer == OptimizerKind::muon, "--optimizer muon");
  const ScheduleKind schedule = layout.named_schedule();
  const bool is_plain = schedule == ScheduleKind::one_f_one_b || schedule == ScheduleKind::interleaved;
  add(!is_plain && layout.pp > 1, schedule == ScheduleKind::listed ? "a schedule of its own" : "--schedule ",
      schedule == ScheduleKind::listed ? "" : name_of(schedule));
  const bool has_library = job.dispatcher == DispatcherKind::deepep || job.dispatcher == DispatcherKind::hybridep;
  add(has_library, "--dispatcher ", name_of(job.dispatcher));
  add(job.ep_overlap, "--ep-overlap");
  add(job.cuda_graphs, "--cuda-graphs");
  add_model_traits(job.model, traits);
}

}  // namespace

Traits traits_of(const Job* job, Count gpus, const Cluster& cluster) {
  constexpr auto sizes = std::to_array<std::pair<Count, std::string_view>>(
      {{512, "more than 512 GPUs"}, {4096, "more than 4,096 GPUs"}, {16384, "more than 16,384 GPUs"}});
  const DeviceSpec& device = cluster.device;
  Traits traits{is_preset(device) ? device.name : "the device " + device.name, "a GPU of the family " + device.family};
  if (gpus > joined_gpus(cluster)) traits.push_back("--network " + cluster.network_kind);
  for (const auto& [size, trait] : sizes) {
    if (gpus > size) traits.emplace_back(trait);
  }
  if (job == nullptr) {
    traits.emplace_back("a workload from a file");
  } else {
    add_job_traits(*job, traits);
  }
  return traits;
}

}  // namespace tutti
