#pragma once

#include <algorithm>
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

/// The most of one kind of device memory that the rank holds up to the end of `last`.
inline Count peak_bytes(const Workload& workload, Count rank, MemoryKind kind, Phase last = Phase::step) {
  Count held = 0;
  Count peak = 0;
  for (const Phase phase : {Phase::init, Phase::step}) {
    OpCursor cursor(workload, rank, phase);
    while (const Op* op = cursor.next()) {
      const auto* memory = std::get_if<Memory>(&op->action);
      if (memory != nullptr && memory->kind == kind && !memory->on_host) held += memory->bytes;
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

}  // namespace tutti
