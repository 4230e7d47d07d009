#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "base/numbers.hpp"
#include "io/json.hpp"
#include "predict/node_traffic.hpp"
#include "report/job_text.hpp"
#include "report/page.hpp"
#include "workload/flat.hpp"
#include "workload/rendezvous.hpp"
#include "workload/totals.hpp"

namespace tutti {
namespace {

constexpr double timeline_ticks = 1e6;
constexpr std::size_t most_bars = 100'000;
constexpr Count most_drawn_ranks = 128;
constexpr Count most_node_bins = 64;
constexpr Count most_memory_bins = 256;
constexpr std::size_t most_sized_groups = 8;

struct Bar {
  Count start;
  Count end;
  std::string_view label;
  Count bytes;
  Count merged = 1;
};

using Lanes = std::map<std::pair<Count, std::string_view>, std::vector<Bar>>;  // By rank and stream; compute's is "".

// Joins neighbours that together span fewer than `ticks`. Gives the number of bars left.
std::size_t merge_short_bars(Lanes& lanes, Count ticks) {
  std::size_t left = 0;
  for (auto& [key, bars] : lanes) {
    std::vector<Bar> kept;
    for (const Bar& bar : bars) {
      if (kept.empty() || bar.end - kept.back().start >= ticks) {
        kept.push_back(bar);
        continue;
      }
      Bar& last = kept.back();
      last = {last.start, std::max(last.end, bar.end), last.label, last.bytes + bar.bytes, last.merged + bar.merged};
    }
    bars = std::move(kept);
    left += bars.size();
  }
  return left;
}

// Numbers the labels that are drawn. Those that come once their room is full share the first.
class BarLabels {
 public:
  std::size_t id_of(std::string_view label) {
    if (const auto known = ids_.find(label); known != ids_.end()) return known->second;
    const std::size_t bytes = to_json(label).size() + 5 * std::ranges::count(label, '<') + 1;  // As a page spells it.
    if (bytes > room_) return 0;
    room_ -= bytes;
    texts_.emplace_back(label);
    return ids_[label] = texts_.size() - 1;
  }

  const Value::Array& texts() const { return texts_; }

 private:
  std::size_t room_ = 200'000;
  std::map<std::string_view, std::size_t> ids_;
  Value::Array texts_{Value("(name left out)")};
};

// Each lane's bars are one flat list of start, length, label, bytes and events merged, with times in ticks.
Value timeline_drawing(const Workload& workload, std::span<const TimelineEvent> events) {
  double end_s = 0;
  std::map<Count, Count> ranks;
  for (const TimelineEvent& event : events) {
    end_s = std::max(end_s, event.end_s);
    ranks.emplace(event.rank, 0);
  }
  if (end_s <= 0) return {};
  Count place = 0;
  for (auto& [rank, its_place] : ranks) its_place = place++;
  const Count every = ceil_div(place, most_drawn_ranks);

  Lanes lanes;
  const auto tick = [&](double time_s) { return static_cast<Count>(std::llround(time_s / end_s * timeline_ticks)); };
  for (const TimelineEvent& event : events) {
    if (ranks[event.rank] % every != 0) continue;
    lanes[{event.rank, event.stream == "compute" ? "" : event.stream}].push_back(
        {tick(event.start_s), tick(event.end_s), event.label, event.bytes});
  }
  for (auto& [key, bars] : lanes)
    std::stable_sort(bars.begin(), bars.end(), [](const Bar& a, const Bar& b) { return a.start < b.start; });
  for (Count ticks = 0; merge_short_bars(lanes, ticks) > most_bars && static_cast<double>(ticks) <= timeline_ticks;)
    ticks = 2 * ticks + 8;

  const bool staged =
      workload.programs.size() > 1 && workload.programs.front().layers + workload.programs.back().layers > 0;
  BarLabels labels;
  Value::Array drawn;
  for (const auto& [key, bars] : lanes) {
    Value::Array numbers;
    for (const Bar& bar : bars)
      numbers.insert(numbers.end(), {bar.start, bar.end - bar.start, labels.id_of(bar.label), bar.bytes, bar.merged});
    drawn.push_back(Value::object({{"rank", key.first},
                                   {"stage", staged ? Value(workload.program_axis().position(key.first)) : Value()},
                                   {"stream", key.second.empty() ? "compute" : key.second},
                                   {"bars", std::move(numbers)}}));
  }
  return Value::object({{"tick_s", end_s / timeline_ticks},
                        {"ticks", timeline_ticks},
                        {"every", every},
                        {"labels", labels.texts()},
                        {"lanes", std::move(drawn)}});
}

struct Sent {
  double calls = 0;
  double bytes = 0;
};

using SentBySize = std::map<std::pair<Collective, int>, Sent>;  // By operation and the size's power of two.

// A rank's calls in a step, as the mean over the programs.
std::map<std::string_view, SentBySize> sent_by_group(const Workload& workload) {
  const Count programs = std::ssize(workload.programs);
  std::map<std::string_view, SentBySize> groups;
  for (Count program = 0; program < programs; ++program) {
    for (const CountedCall& call : counted_calls(workload, first_rank_of(workload, program), Phase::step)) {
      if (call.bytes == 0 || call.comm->op == Collective::recv) continue;
      const int power = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(call.bytes))) - 1;
      Sent& sent = groups[workload.groups[call.comm->group].name][{call.comm->op, power}];
      const double runs = static_cast<double>(call.runs) / static_cast<double>(programs);
      sent.calls += runs;
      sent.bytes += runs * static_cast<double>(call.bytes);
    }
  }
  return groups;
}

// The groups that send most bytes come first. Those after `most_sized_groups` count as one, whose name is null.
Value sizes_drawing(const Workload& workload) {
  const std::map<std::string_view, SentBySize> groups = sent_by_group(workload);
  std::vector<std::pair<double, std::string_view>> busiest;
  for (const auto& [name, sizes] : groups) {
    double bytes = 0;
    for (const auto& [size, sent] : sizes) bytes += sent.bytes;
    busiest.emplace_back(-bytes, name);
  }
  std::ranges::sort(busiest);
  Value::Array drawn;
  const auto draw = [&](const Value& group, const SentBySize& sizes) {
    Value::Array rows;
    for (const auto& [size, sent] : sizes) {
      rows.push_back(Value::object(
          {{"op", name_of(size.first)}, {"power", size.second}, {"calls", sent.calls}, {"bytes", sent.bytes}}));
    }
    drawn.push_back(Value::object({{"group", group}, {"sizes", std::move(rows)}}));
  };
  SentBySize others;
  for (const auto& [order, name] : busiest) {
    if (drawn.size() < most_sized_groups) {
      draw(name, groups.at(name));
      continue;
    }
    for (const auto& [size, sent] : groups.at(name)) {
      others[size].calls += sent.calls;
      others[size].bytes += sent.bytes;
    }
  }
  if (!others.empty()) draw(Value(), others);
  return drawn;
}

// Of too many stages, the fullest stands for its neighbours.
Value memory_drawing(const Workload& workload, const CostModel* costs) {
  const std::vector<MemoryPeak> peaks = memory_peaks(workload);
  if (std::ranges::count(peaks, 0, &MemoryPeak::bytes) > 0) return {};
  const Count each = ceil_div(std::ssize(peaks), most_memory_bins);
  Value::Array stages;
  for (Count first = 0; first < std::ssize(peaks); first += each) {
    const auto bin = std::span(peaks).subspan(first, std::min(each, std::ssize(peaks) - first));
    const MemoryPeak& peak = *std::ranges::max_element(bin, {}, &MemoryPeak::bytes);
    Value parts;
    for (std::size_t kind = 0; kind < listed_kinds(peak.by_kind); ++kind)
      parts.set(name_of(static_cast<MemoryKind>(kind)), peak.by_kind[kind]);
    if (costs != nullptr) parts.set("reserved", std::round(costs->reserved_bytes(static_cast<double>(peak.bytes))));
    stages.push_back(std::move(parts));
  }
  return Value::object({{"stages", std::move(stages)},
                        {"stages_per_bin", each},
                        {"capacity", costs != nullptr ? Value(costs->memory_bytes()) : Value()}});
}

Value nodes_drawing(const Workload& workload, const CostModel& costs) {
  const NodeTraffic traffic = node_traffic(workload, costs, most_node_bins);
  Value::Array cells;
  for (std::size_t from = 0; from < traffic.bytes.size(); ++from) {
    for (std::size_t to = 0; to < traffic.bytes.size(); ++to) {
      if (traffic.bytes[from][to] > 0) cells.emplace_back(Value::Array{from, to, std::round(traffic.bytes[from][to])});
    }
  }
  return Value::object({{"nodes", ceil_div(workload.ranks, costs.cluster().gpus_per_node)},
                        {"nodes_per_bin", traffic.nodes_per_bin},
                        {"cells", std::move(cells)}});
}

// Whether every call can be a bar of its own, with a tenth of the bars left for the passes, and the step is short
// enough to follow kernel by kernel.
bool has_room_for_all_calls(const Workload& workload) {
  constexpr double most_calls = 0.9 * most_bars;
  constexpr double most_ops = 1e7;
  double calls = 0;
  double ops = 0;
  for (const Program& program : workload.programs) {
    const std::vector<Count> runs = run_counts(workload, program.step);
    for (std::size_t id = 0; id < runs.size(); ++id) {
      if (runs[id] == 0) continue;
      for (const Op& op : workload.blocks[id].ops) {
        ops += static_cast<double>(runs[id]);
        if (std::holds_alternative<Comm>(op.action)) calls += static_cast<double>(runs[id]);
      }
    }
    if (calls > most_calls || ops > most_ops) return false;
  }
  return true;
}

}  // namespace

Value drawings_value(const Workload& workload, const Cluster* cluster, std::span<const TimelineEvent> timeline) {
  std::optional<CostModel> costs;
  if (cluster != nullptr) costs.emplace(costs_for(workload, *cluster));
  return Value::object({{"unit", is_by_rank(workload) ? "rank" : "stage"},
                        {"timeline", timeline_drawing(workload, timeline)},
                        {"sizes", sizes_drawing(workload)},
                        {"memory", memory_drawing(workload, costs ? &*costs : nullptr)},
                        {"nodes", costs ? nodes_drawing(workload, *costs) : Value()}});
}

Value predicted_drawings_value(const Workload& workload, const Cluster& cluster) {
  const bool all_calls = has_room_for_all_calls(workload);
  const Detail detail = all_calls ? Detail::calls : Detail::blocks;
  return drawings_value(workload, &cluster, predict_timeline(workload, cluster, detail)).set("all_calls", all_calls);
}

}  // namespace tutti
