#pragma once

#include <algorithm>
#include <random>
#include <string>
#include <string_view>

#include "base/text.hpp"
#include "cluster/cluster.hpp"
#include "frameworks/framework.hpp"
#include "workload/flat.hpp"

namespace tutti {

/// From "tp=2 pp=4 ...". Only the first = of a word separates, so "set=a=1" works.
inline Options options_from(std::string_view text) {
  Options options;
  for (const std::string_view word : split_words(text)) {
    options.add(word.substr(0, word.find('=')), std::string(word.substr(word.find('=') + 1)));
  }
  return options;
}

inline Model model_from(const Options& options) {
  return make_model(options, options.has("model") ? find_model_preset(*options.text("model")) : std::nullopt);
}

inline Job job_from(std::string_view text) {
  const Options options = options_from(text);
  Warnings warnings;
  return make_job(options, model_from(options), warnings);
}

inline Workload workload_of(const Job& job) {
  Warnings warnings;
  return make_workload(job, warnings);
}

/// The most of one kind of memory that the rank holds up to the end of `last`.
inline Count peak_bytes(const Workload& workload, Count rank, MemoryKind kind, Phase last = Phase::step) {
  Count held = 0;
  Count peak = 0;
  for (const Phase phase : {Phase::init, Phase::step}) {
    OpCursor cursor(workload, rank, phase);
    while (const Op* op = cursor.next()) {
      const auto* memory = std::get_if<Memory>(&op->action);
      if (memory != nullptr && memory->kind == kind) held += memory->bytes;
      peak = std::max(peak, held);
    }
    if (phase == last) break;
  }
  return peak;
}

inline Cluster cluster_from(std::string_view text) {
  Warnings warnings;
  return make_cluster(options_from(text), std::nullopt, warnings);
}

/// The options of a small job that the framework accepts.
inline std::string random_job_text(std::mt19937& random, const Framework& framework) {
  const auto pick = [&](std::initializer_list<Count> choices) {
    return *(choices.begin() + random() % choices.size());
  };
  const Abilities& can = framework.abilities;
  for (;;) {
    std::string text = "framework=" + std::string(framework.name);
    const auto add = [&](std::string_view name, Count value) {
      text.append(" ").append(name).append("=").append(std::to_string(value));
    };
    const auto word = [&](std::string_view name, std::string_view value) {
      text.append(" ").append(name).append("=").append(value);
    };
    add("layers", pick({1, 2, 4, 6, 7, 12}));
    add("hidden", pick({96, 1536}));
    add("ffn", pick({192, 3072}));
    add("heads", 12);
    add("kv_heads", pick({12, 4}));
    add("vocab", pick({1000, 50257}));
    add("gated_mlp", pick({0, 1}));
    add("tied_embeddings", pick({0, 1}));
    add("seq_len", pick({48, 1536}));
    add("micro_batch", pick({1, 2, 3}));
    add("micro_batches", pick({1, 2, 4, 5, 8, 12}));
    add("dp", pick({1, 2, 3, 4}));
    add("zero_stage", can.zero_stages[random() % can.zero_stages.size()]);
    add("flash_attention", pick({0, 1, 1}));
    if (pick({0, 1}) == 1) add("overlap", pick({0, 1}));
    word("recompute", name_of(can.recomputes[random() % can.recomputes.size()]));
    word("kernels", pick({0, 1}) == 1 ? "fused" : "basic");
    word("dtype", can.fp8 && pick({0, 0, 1}) == 1 ? "fp8" : pick({0, 1}) == 1 ? "bf16" : "fp16");
    if (can.tp) add("tp", pick({1, 2, 3, 4}));
    if (can.pp) add("pp", pick({1, 2, 3, 4}));
    if (can.vpp) add("vpp", pick({1, 1, 2, 3}));
    if (can.cp) add("cp", pick({1, 1, 2, 3}));
    if (can.sequence_parallel) add("sequence_parallel", pick({0, 1}));
    if (pick({0, 0, 1}) == 1) {
      add("experts", pick({4, 6}));
      add("top_k", 2);
      if (can.ep) add("ep", pick({1, 2, 3}));
      if (can.ep && pick({0, 1}) == 1) add("etp", 1);
    }
    const Options options = options_from(text);
    Warnings warnings;
    if (!check_job(draft_job(read_job(options, warnings), model_from(options), warnings))) return text;
  }
}

}  // namespace tutti
