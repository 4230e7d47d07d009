#pragma once

#include <span>
#include <string>

#include "results/loaded_workload.hpp"

namespace tutti {

/// "llama-3-70b (70.6 B parameters)"
std::string model_text(const Model& model);

/// "36 linear attention + 12 attention layers of 2,048, 10 of 512 experts"
std::string shape_text(const Model& model);

/// "dp 16 x tp 8 x pp 4, vpp 5, sequence parallel, ZeRO 1, 64 x micro-batch 1, bf16, overlap"
std::string layout_text(const Job& job);
/// What is trained and how, where that is not every weight with Adam. Otherwise empty.
std::string training_text(const Job& job);

/// "1,024 sequences of 8,192 tokens"
std::string batch_text(const Job& job);

/// "llama-3-70b (70.6 B parameters) under megatron on 512 GPUs, " and the batch. A search may have several GPU counts.
std::string job_title(const Model& model, std::string_view framework, std::span<const Count> gpus,
                      std::string_view batch);

std::string job_title(const Job& job);

/// The model, the GPUs and the batch, or the file.
std::string input_title(const LoadedWorkload& input);
/// The lines that open a report: the title and the layout.
std::string input_text(const LoadedWorkload& input);

/// Whether reports speak of ranks in place of stages. DLRM and sets of traces have a program for each rank, and no
/// pipeline that tutti knows of.
bool is_by_rank(const Workload& workload);

}  // namespace tutti
