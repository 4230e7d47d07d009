// Holds workloads and predictions to stored ones, so that none changes unnoticed. After a change that is meant, run
// this with TUTTI_UPDATE_GOLDEN=1 and say in the commit which answers were wrong. TUTTI_GOLDEN names another table.

#include <cstdlib>

#include "base/digest.hpp"
#include "predict/predict.hpp"
#include "support/recordings.hpp"

namespace tutti {
namespace {

struct Totals {
  SequenceDigest calls;
  std::uint64_t gemms = 0;  // A sum of digests, so that their order has no bearing.
  Count elementwise_bytes = 0;
  Count launches = 0;

  void add(const Workload& workload, const Comm& call) {
    const Group& group = workload.groups[call.group];
    calls.add(call.op, call.dtype, call.slot != no_slot, call.batch_continues, call.peer, call.in_elems, call.out_elems,
              group.size, digest_of(group.name));
  }

  template <typename Shape>
  void add(const Shape& shape) {
    if constexpr (requires { shape.launches; }) {
      elementwise_bytes += shape.bytes;
      launches += shape.launches;
    } else {
      std::string fields;
      Shape::fields(shape, [&](std::string_view, auto value, auto... usual) {
        if (((value != usual) && ...)) fields += fmt::format("{:.9g} ", double(value));
      });
      gemms += digest_of(fields);
    }
  }
};

/// A job is the name of a recording, or flags.
std::string answers_for(const std::string& job) {
  Warnings warnings;
  const Workload workload =
      workload_of(job.starts_with("--") ? load_job(options_of_flags(job), warnings) : recorded_job(job));
  Totals totals;
  for (const Program& program : workload.programs) {
    for (const BlockId block : {program.init, program.step}) {
      OpCursor cursor(workload, block);
      while (const Op* op = cursor.next()) {
        if (const auto* call = std::get_if<Comm>(&op->action)) totals.add(workload, *call);
        if (const auto* kernel = std::get_if<Kernel>(&op->action))
          std::visit([&](const auto& shape) { totals.add(shape); }, *kernel);
      }
    }
  }
  const Prediction prediction = predict(workload, *find_cluster_preset("h100"));
  return fmt::format("{:08x}\t{:08x}\t{}\t{}\t{:.6g}\t{:.6g}\t{:.6g}", totals.calls.value % 0xffff'fffb,
                     totals.gemms % 0xffff'fffb, totals.elementwise_bytes, totals.launches,
                     workload.facts.flops_per_step, prediction.step_time_s, prediction.peak_memory_gib);
}

TEST(Golden, WorkloadsAndPredictionsAreTheStoredOnes) {
  const char* other = std::getenv("TUTTI_GOLDEN");
  const std::string path = other != nullptr ? other : "data/golden.tsv";
  const std::string stored = read_text(path);
  const bool updates = std::getenv("TUTTI_UPDATE_GOLDEN") != nullptr;
  std::string table = "job\tcalls\tgemms\telementwise_bytes\tlaunches\tflops\tstep_time_s\tpeak_memory_gib\n";
  int jobs = 0;
  for (const std::string_view line : split(stored, '\n')) {
    if (line.empty() || line.starts_with("job\t")) continue;
    const std::string job(split(line, '\t').front());
    const std::string found = job + "\t" + answers_for(job);
    if (!updates) EXPECT_EQ(found, line);
    table += found + "\n";
    ++jobs;
  }
  EXPECT_GT(jobs, 0);
  if (updates) write_atomically(path, table);
}

}  // namespace
}  // namespace tutti
