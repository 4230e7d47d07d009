#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <ostream>

#include "base/units.hpp"
#include "report/prediction_report.hpp"
#include "report/table.hpp"
#include "report/training_time.hpp"
#include "report/upgrades.hpp"

namespace tutti {
namespace {

constexpr std::array<std::string_view, compute_kind_names.size()> compute_kind_titles{
    "GEMMs", "grouped GEMMs", "attention", "elementwise", "measured kernels", "slowed by traffic"};

double figure_at(const Value& object, std::string_view key) { return object.at(key).as_number(); }

std::string memory_verdict(const Value& prediction) {
  const double peak = figure_at(prediction, "peak_memory_gib");
  if (peak == 0) return "unknown: the workload does not say what it allocates";
  const double spare = figure_at(prediction, "device_memory_gib") - peak - figure_at(prediction, "reserved_gib");
  return fmt::format("{:.1f} GiB of tensors + {:.1f} reserved, of {:.1f}: {}", peak,
                     figure_at(prediction, "reserved_gib"), figure_at(prediction, "device_memory_gib"),
                     prediction.at("fits").as_bool() ? fmt::format("fits, {:.1f} GiB to spare", spare)
                                                     : fmt::format("DOES NOT FIT, by {:.1f} GiB", -spare));
}

void print_headline(const Value& prediction, std::ostream& out) {
  out << "Step time   " << human_seconds(figure_at(prediction, "step_time_s"));
  if (const Value& range = prediction.at("step_time_range_s"); !range.is_null()) {
    out << fmt::format("  (nine in ten runs: {} to {})", human_seconds(range.as_array()[0].as_number()),
                       human_seconds(range.as_array()[1].as_number()));
  }
  out << '\n';
  if (!prediction.at("mfu").is_null() && !prediction.at("tokens_per_s").is_null()) {
    out << fmt::format("Throughput  {} tokens/s, {} per GPU\n", human_count(figure_at(prediction, "tokens_per_s")),
                       human_count(figure_at(prediction, "tokens_per_s_per_gpu")));
    out << fmt::format("TFLOP/s     {} per GPU, in {}\n", tflops_text(figure_at(prediction, "tflops_per_gpu")),
                       prediction.at("flops_count").as_string());
    out << fmt::format("MFU         {} of the dense peak, {:.4g} TFLOP/s\n", percent(figure_at(prediction, "mfu")),
                       figure_at(prediction, "peak_tflops"));
  }
  if (const Value* samples = prediction.find("samples_per_s"))
    out << "Throughput  " << human_count(samples->as_number()) << " samples/s\n";
  out << "Memory      " << memory_verdict(prediction) << '\n';
  if (const Value* cache = prediction.find("kv_cache")) print_cache(*cache, out);
  if (const double host = figure_at(prediction, "host_memory_gib"); host > 0)
    out << fmt::format("Host        {:.1f} GiB of a node's memory for what is offloaded\n", host);
}

void print_time_split(const Value& prediction, bool by_rank, std::ostream& out) {
  constexpr double least_shown = 0.0005;
  const Value& split = prediction.at("time_s");
  const double step_s = figure_at(prediction, "step_time_s");
  const std::string mean = by_rank ? "Time (mean of the ranks)" : "Time (mean of the stages)";
  Table table({prediction.at("stages").as_array().size() > 1 ? mean : "Time", "", "share"});
  double rest_s = 0;
  const auto add = [&](const std::string& part, double seconds) {
    if (seconds < least_shown * step_s) {
      rest_s += seconds;
    } else {
      table.add_row({"  " + part, human_seconds(seconds), percent(seconds / step_s)});
    }
  };
  add("compute", figure_at(split, "compute"));
  for (std::size_t kind = 0; kind < compute_kind_names.size(); ++kind) {
    const double seconds = figure_at(prediction.at("compute_s"), compute_kind_names[kind]);
    if (seconds < least_shown * step_s) continue;
    table.add_row(
        {fmt::format("    {}", compute_kind_titles[kind]), human_seconds(seconds), percent(seconds / step_s)});
  }
  for (const auto& [group, seconds] : split.at("exposed").as_object())
    add("exposed communication, " + group, seconds.as_number());
  add(by_rank ? "waiting for other ranks" : "pipeline bubble", figure_at(split, "bubble"));
  add("optimizer", figure_at(split, "optimizer"));
  add("waiting for the host", figure_at(split, "host"));
  add("other", rest_s);
  table.print(out);
}

/// Those of any stage, since one without attention lists no KV cache.
std::vector<std::string> memory_kinds_of(const Value& prediction) {
  std::vector<std::string> kinds;
  for (const Value& stage : prediction.at("stages").as_array()) {
    const Value::Object& own = stage.at("memory_gib").as_object();
    while (kinds.size() < own.size()) kinds.push_back(own[kinds.size()].first);
  }
  return kinds;
}

Value memory_at(const Value& stage, std::string_view kind) {
  const Value* size = stage.at("memory_gib").find(kind);
  return size != nullptr ? *size : Value(0.0);
}

// Neighbouring stages whose figures read the same share a row.
void print_stage_memory(const Value& prediction, bool by_rank, std::ostream& out) {
  std::vector<std::string> titles{"Memory, GiB", "layers"};
  const std::vector<std::string> kinds = memory_kinds_of(prediction);
  for (const std::string& kind : kinds) titles.push_back(kind == "kv_cache" ? "KV cache" : kind);
  titles.insert(titles.end(), {"peak", ""});
  Table table(titles);
  std::vector<std::string> row;
  Count first = 0;
  const std::string_view unit = by_rank ? "rank" : "stage";
  const auto flush = [&](Count last) {
    if (row.empty()) return;
    row.insert(row.begin(),
               first == last ? fmt::format("  {} {}", unit, first) : fmt::format("  {}s {}-{}", unit, first, last));
    table.add_row(row);
    first = last + 1;
  };
  for (const Value& stage : prediction.at("stages").as_array()) {
    std::vector<std::string> cells{by_rank ? "-" : stage.at("layers").to_text()};
    for (const std::string& kind : kinds) cells.push_back(fmt::format("{:.1f}", memory_at(stage, kind).as_number()));
    cells.push_back(fmt::format("{:.1f}", figure_at(stage, "peak_memory_gib")));
    cells.emplace_back(stage.at("fits").as_bool() ? "" : "does not fit");
    if (cells != row) flush(stage.at("stage").as_count() - 1);
    row = std::move(cells);
  }
  flush(std::ssize(prediction.at("stages").as_array()) - 1);
  table.print(out);
}

void print_traffic(const Value& prediction, std::ostream& out) {
  Table table({"Sent by a GPU in a step", "ranks", "calls", prediction.at("gpu_link").as_string(), "network"});
  const auto size = [](double bytes) { return bytes > 0 ? human_bytes(bytes) : "-"; };
  double nvlink_bytes = 0;
  double network_bytes = 0;
  for (const Value& group : prediction.at("traffic").as_array()) {
    nvlink_bytes += figure_at(group, "nvlink_bytes");
    network_bytes += figure_at(group, "network_bytes");
    table.add_row({"  " + group.at("group").as_string(), with_commas(group.at("group_size").as_count()),
                   with_commas(static_cast<Count>(std::ceil(figure_at(group, "calls") - 1e-6))),
                   size(figure_at(group, "nvlink_bytes")), size(figure_at(group, "network_bytes"))});
  }
  table.add_row({"  total", "", "", size(nvlink_bytes), size(network_bytes)});
  table.print(out);
}

}  // namespace

std::string tflops_text(double tflops) {
  return tflops >= 100 ? with_commas(std::llround(tflops)) : fmt::format("{:#.3g}", tflops);
}

void print_prediction(const Value& prediction, bool by_rank, std::ostream& out) {
  print_headline(prediction, out);
  if (prediction.find("hours") != nullptr) {
    print_training_time(prediction, out << '\n');
    print_training_assumptions(prediction, out);
  }
  print_time_split(prediction, by_rank, out << '\n');
  print_upgrades(prediction, out);
  if (figure_at(prediction, "peak_memory_gib") > 0) print_stage_memory(prediction, by_rank, out << '\n');
  if (!prediction.at("traffic").as_array().empty()) print_traffic(prediction, out << '\n');
  const std::string& trust = prediction.at("trust").as_string();
  if (prediction.find("kv_cache") != nullptr) return print_wrapped(out << '\n', trust);
  out << '\n' << trust << '\n';
}

void print_prediction_csv(const Value& prediction, std::ostream& out) {
  std::vector<std::string> of_job{"host_memory_gib", "steps", "hours", "gpu_hours", "cost", "measured_share"};
  std::erase_if(of_job, [&](const std::string& key) {
    return prediction.find(key) == nullptr || figure_at(prediction, key) == 0;
  });
  if (!prediction.at("tflops_per_gpu").is_null()) of_job.emplace_back("tflops_per_gpu");
  std::ranges::copy(with_failures_columns(prediction), std::back_inserter(of_job));
  std::vector<std::string> titles{"stage", "layers", "step_time_s", "peak_memory_gib", "fits"};
  const std::vector<std::string> kinds = memory_kinds_of(prediction);
  for (const std::string& kind : kinds) titles.push_back(kind + "_gib");
  titles.insert(titles.end(), {"nvlink_bytes", "network_bytes"});
  titles.insert(titles.end(), of_job.begin(), of_job.end());
  Table table(titles);
  for (const Value& stage : prediction.at("stages").as_array()) {
    std::vector<std::string> cells{stage.at("stage").to_text(), stage.at("layers").to_text(),
                                   prediction.at("step_time_s").to_text(), stage.at("peak_memory_gib").to_text(),
                                   csv_cell(stage.at("fits"))};
    for (const std::string& kind : kinds) cells.push_back(memory_at(stage, kind).to_text());
    for (const char* key : {"nvlink_bytes", "network_bytes"})
      cells.push_back(fmt::format("{:.0f}", figure_at(stage, key)));
    for (const std::string& key : of_job) cells.push_back(csv_cell(cell_of_column(prediction, key)));
    table.add_row(std::move(cells));
  }
  table.print_csv(out);
}

}  // namespace tutti
