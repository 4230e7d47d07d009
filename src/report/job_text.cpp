#include "report/job_text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <sstream>

#include "base/text.hpp"
#include "base/units.hpp"
#include "frameworks/dlrm/dlrm.hpp"
#include "frameworks/framework.hpp"
#include "job/finetuning_options.hpp"
#include "model/description.hpp"
#include "modules/counts.hpp"
#include "report/serving_report.hpp"
#include "report/table.hpp"

namespace tutti {
namespace {

std::string dlrm_text(const Job& job) {
  const DlrmOptions& model = dlrm::model_of(job);
  return fmt::format("{}: {} of width {}, bags of {}{}, MLPs {} and {}-{}, {} on each GPU",
                     model.real_model ? "the real model" : "PARAM's benchmark",
                     counted(std::ssize(model.table_rows), "table"), model.width,
                     model.fixed_indices && model.indices_per_lookup.size() == 1 ? "" : "up to ",
                     std::ranges::max(model.indices_per_lookup), join_counts(model.bottom, "-"),
                     dlrm::interaction_width(model), join_counts(model.top, "-"), counted(job.micro_batch, "sample"));
}

}  // namespace

std::string model_text(const Model& model) {
  const std::string size = human_count(static_cast<double>(parameter_count(model)));
  return model.name.empty() || model.name == "custom" ? fmt::format("A model of {} parameters", size)
                                                      : fmt::format("{} ({} parameters)", model.name, size);
}

std::string shape_text(const Model& model) {
  std::string text = fmt::format("{} of {}", layers_text(model), with_commas(model.hidden));
  if (model.has_experts()) text += ", " + experts_text(model);
  if (model.residual_streams > 1) text += fmt::format(", {} residual streams", model.residual_streams);
  if (model.mtp.depth > 0) text += fmt::format(", multi-token prediction of depth {}", model.mtp.depth);
  return text;
}

std::string layout_text(const Job& job) {
  if (!job.is_language_model()) return dlrm_text(job);
  if (job.mode != Mode::train)
    return fmt::format("{}, {}, cache in {}", server_text(job), name_of(job.precision), name_of(job.kv_dtype));
  const Layout& layout = job.layout;
  std::string text = fmt::format("dp {}", layout.dp);
  if (layout.tp > 1) text += fmt::format(" x tp {}", layout.tp);
  if (layout.pp > 1) text += fmt::format(" x pp {}", layout.pp);
  if (layout.cp > 1) text += fmt::format(" x cp {}", layout.cp);
  if (layout.vpp > 1) text += fmt::format(", vpp {}", layout.vpp);
  if (layout.schedule != ScheduleKind::unnamed && layout.pp > 1)
    text += layout.actions ? ", a schedule of its own" : fmt::format(", {}", name_of(layout.schedule));
  if (!layout.stage_layers.empty()) text += ", a split of its own";
  if (layout.ep > 1) text += fmt::format(", ep {}", layout.ep);
  if (layout.etp != layout.tp) text += fmt::format(", etp {}", layout.etp);
  if (job.dispatcher != DispatcherKind::unnamed) text += fmt::format(", {} dispatcher", name_of(job.dispatcher));
  if (job.ep_overlap) text += ", ep overlap";
  if (layout.sequence_parallel) text += ", sequence parallel";
  if (layout.zero_stage > 0) text += fmt::format(", ZeRO {}", layout.zero_stage);
  if (layout.shard_replicas() > 1) text += fmt::format(" in groups of {}", layout.shard_group);
  if (layout.offload != Offload::none) text += fmt::format(", {} offloaded", name_of(layout.offload));
  if (job.recompute != Recompute::none) text += ", " + recomputation_text(job);
  if (job.cuda_graphs) text += ", CUDA graphs";
  return text + fmt::format(", {} x micro-batch {}, {}, {}", with_commas(job.microbatches()), job.micro_batch,
                            name_of(job.precision),
                            job.overlap      ? "overlap"
                            : job.ep_overlap ? "no other overlap"
                                             : "no overlap");
}

std::string training_text(const Job& job) {
  const Finetuning& finetuning = job.finetuning;
  std::vector<std::string> parts;
  if (finetuning.has_adapters())
    parts.push_back(fmt::format("LoRA of rank {} on {}", finetuning.lora.rank, spelled(finetuning.lora)));
  if (finetuning.names_parts()) parts.push_back(fmt::format("{} trained in full", spelled(finetuning.trainable)));
  if (finetuning.freezes()) {
    const bool packed = finetuning.quantization != Quantization::none;
    parts.push_back(
        fmt::format("frozen weights in {}", packed ? name_of(finetuning.quantization) : name_of(job.storage_dtype)));
  }
  if (job.optimizer != OptimizerKind::adam) parts.emplace_back(name_of(job.optimizer));
  if (job.fused_loss) parts.emplace_back("fused loss");
  return join(parts, ", ");
}

std::string batch_text(const Job& job) {
  if (job.mode != Mode::train) return serving_batch_text(job);
  return fmt::format("{} of {} tokens", counted(job.global_batch, "sequence"), with_commas(job.seq_len));
}

std::string job_title(const Model& model, std::string_view framework, std::span<const Count> gpus,
                      std::string_view batch) {
  return fmt::format("{} under {} on {}, {}", model_text(model), framework,
                     gpus.size() == 1 ? counted(gpus.front(), "GPU") : join_counts(gpus, ", ") + " GPUs", batch);
}

std::string job_title(const Job& job) {
  const Count gpus = job.layout.gpus();
  if (job.is_language_model()) return job_title(job.model, job.framework, {&gpus, 1}, batch_text(job));
  return fmt::format("DLRM on {}, {}", counted(gpus, "GPU"), counted(job.global_batch, "sample"));
}

std::string input_title(const LoadedWorkload& input) {
  if (input.job) return job_title(*input.job);
  return fmt::format("{}: a workload of {}", input.path, counted(input.workload->ranks, "rank"));
}

std::string input_text(const LoadedWorkload& input) {
  std::ostringstream out;
  print_wrapped(out, input_title(input), "  ");
  if (input.job) print_wrapped(out, layout_text(*input.job), "  ");
  if (const std::string training = input.job ? training_text(*input.job) : ""; !training.empty()) {
    const Count trained = input.workload->facts.trained_parameters;
    print_wrapped(
        out,
        training +
            (trained > 0 ? fmt::format("; {} parameters are trained", human_count(static_cast<double>(trained))) : ""),
        "  ");
  }
  return out.str();
}

bool is_by_rank(const Workload& workload) {
  return std::ssize(workload.programs) == workload.ranks &&
         std::ranges::count(workload.programs, 0, &Program::layers) == workload.ranks;
}

}  // namespace tutti
