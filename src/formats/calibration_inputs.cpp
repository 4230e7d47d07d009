#include "formats/calibration_inputs.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"
#include "cluster/placement.hpp"
#include "formats/bench_result.hpp"
#include "formats/benchmark_log.hpp"
#include "formats/files.hpp"
#include "formats/json.hpp"

namespace tutti {
namespace {

void add_timed_call(TimedCall call, Count wrong, CalibrationInputs& inputs, Warnings& warnings) {
  if (wrong > 0) return warnings.add(fmt::format("{}: rows with wrong data are not calibrated on", call.source));
  // nccl-tests makes no call for a size that rounds to no elements.
  const bool empty = call.bytes == 0 && call.op != Collective::barrier;
  if (call.ranks > 1 && call.seconds > 0 && !empty) inputs.calls.push_back(std::move(call));
}

void add_overlap(const BenchPoint& point, const std::string& path, CalibrationInputs& inputs, Warnings& warnings) {
  if (point.wrong.value_or(0) > 0)
    return warnings.add(fmt::format("{}: rows with wrong data are not calibrated on", path));
  const OverlapFigures& figures = *point.overlap;
  const MeasuredOverlap overlap{figures.beside_alone_us / 1e6, figures.beside_together_us / 1e6,
                                figures.together_us / 1e6};
  // What a short call takes from long products is lost in their noise.
  if (overlap.collective_s < overlap.alone_s / 4) {
    return warnings.add(
        fmt::format("{}: calls under a quarter as long as the products beside them are not calibrated on", path));
  }
  if (point.ranks > 1 && overlap.alone_s > 0 && overlap.together_s > 0) inputs.overlaps.push_back(overlap);
}

void add_bench_result(const BenchResult& result, const std::string& path, CalibrationInputs& inputs,
                      Warnings& warnings) {
  if (!result.error.empty()) warnings.add(fmt::format("{}: the benchmark ended early: {}", path, result.error));
  inputs.device = result.setting.transport == "nccl" ? result.setting.device : "cpu";
  for (const BenchPoint& point : result.points) {
    if (point.overlap && point.overlap->beside.find("matmul") != std::string::npos) {
      add_overlap(point, path, inputs, warnings);
      continue;
    }
    if (!point.collective) {
      warnings.add(fmt::format("{}: {} is not one plain collective and is not calibrated on", path, point.op));
      continue;
    }
    add_timed_call({*point.collective, point.bytes, point.ranks, point.nodes,
                    point.ranks * std::max<Count>(1, std::ssize(result.groups)), point.time_us / 1e6, path,
                    point.collective == Collective::send && !point.pair},
                   point.wrong.value_or(0), inputs, warnings);
  }
}

void add_benchmark_run(const BenchmarkRun& run, const std::string& path, CalibrationInputs& inputs,
                       Warnings& warnings) {
  if (!run.op) fail("{}: the log does not tell its operation: give --op", path);
  if (run.ranks == 0) fail("{}: the log does not tell its number of ranks: give --gpus", path);
  if (!run.device.empty()) inputs.device = run.device;
  const Count all_ranks = std::max(run.ranks, std::ssize(run.hosts));
  // Of several groups, the log does not tell which hosts each one spans.
  if (all_ranks > run.ranks && run.nodes() > 1) {
    fail("{}: its {} ranks ran in groups of {} whose hosts are not known: calibrate on a run with one group", path,
         all_ranks, run.ranks);
  }
  for (const BenchmarkPoint& point : run.points) {
    add_timed_call({*run.op, point.bytes, run.ranks, run.nodes(), all_ranks, point.time_us / 1e6, path}, point.wrong,
                   inputs, warnings);
  }
}

void add_calibration_file(const std::string& path, const Options& flags, CalibrationInputs& inputs,
                          Warnings& warnings) {
  const std::string text = read_text(path);
  const bool json = trim(text).starts_with('{');
  const std::size_t calls_before = inputs.calls.size() + inputs.overlaps.size();
  if (json && text.find("\"tutti-") != std::string::npos) {
    add_bench_result(read_bench_result(parse_json(text, path), path), path, inputs, warnings);
  } else if (is_benchmark_log(text)) {
    for (const BenchmarkRun& run : parse_benchmark_log(text, path, flags, warnings))
      add_benchmark_run(run, path, inputs, warnings);
  } else if (!json &&
             replace_all(replace_all(lower(text), " ", "_"), "-", "_").find("step_time_s") != std::string::npos) {
    for (TableRow& row : read_run_table(path, flags, warnings)) inputs.runs.push_back(std::move(row));
    return;
  } else {
    fail("{} is not a table of runs with a step_time_s column, a benchmark's log or a result of `tutti bench`", path);
  }
  if (inputs.calls.size() + inputs.overlaps.size() == calls_before)
    fail("{}: no row times a collective of two or more ranks", path);
}

}  // namespace

CalibrationInputs read_calibration_inputs(std::span<const std::string> paths, const Options& flags,
                                          Warnings& warnings) {
  CalibrationInputs inputs;
  for (const std::string& path : paths) add_calibration_file(path, flags, inputs, warnings);
  return inputs;
}

std::vector<MeasuredCollective> place_calls(std::span<const TimedCall> calls, const Cluster& cluster,
                                            Warnings& warnings) {
  std::vector<MeasuredCollective> placed;
  bool crosses = false;
  bool shows_bandwidth = false;
  for (const TimedCall& call : calls) {
    if (call.op == Collective::reduce_scatter && cluster.reduce_scatter_as_all_reduce) {
      warnings.add(
          fmt::format("{}: its reduce-scatters are taken for all-reduces, as the cluster says. Those of `tutti bench` "
                      "are not: leave them out, or add --no-reduce-scatter-as-all-reduce",
                      call.source));
    }
    Count per_node = cluster.gpus_per_node;
    if (call.nodes == 0 && call.ranks > 1 && per_node > 1) {
      warnings.add(fmt::format("{} names no hosts: assuming that its ranks fill nodes of {}", call.source, per_node));
    }
    // CPU ranks talk through the same sockets whether or not they share a host.
    if (call.nodes > 0 && !cluster.host_is_device) per_node = ceil_div(call.ranks, call.nodes);
    Placement placement;
    try {
      placement = benchmark_placement(cluster, call.ranks, per_node);
    } catch (const InputError& error) {
      fail("{}: {}", call.source, error.what());
    }
    placement.job_gpus = std::max(placement.job_gpus, call.all_ranks);
    if (call.all_send) placement = with_all_sending(cluster, placement);
    placed.push_back({call.op, call.bytes, placement, call.seconds});
    crosses = crosses || placement.domains > 1;
    shows_bandwidth =
        shows_bandwidth || placement.domains > 2 || (placement.domains == 2 && call.op != Collective::all_reduce);
  }
  if (crosses && !shows_bandwidth && !cluster.rings_only) {
    warnings.add(
        "an all-reduce on two nodes can run as a tree, which hides the network's bandwidth: add an all-gather, or more "
        "nodes");
  }
  if (!crosses && cluster.network_gbps > 0)
    warnings.add("no benchmark crosses the network, so its constants stay as they were");
  return placed;
}

}  // namespace tutti
