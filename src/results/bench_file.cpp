#include "results/bench_file.hpp"

#include <map>
#include <tuple>

#include "base/fail.hpp"
#include "io/versioned.hpp"
#include "results/setting_file.hpp"

namespace tutti {
namespace bench_file {
namespace {

constexpr std::string_view kind = "bench";
constexpr int newest_version = 1;

template <typename Self, typename Record>
concept Is = std::same_as<std::remove_const_t<Self>, Record>;

// Each record's keys, once for both directions.

void fields(Is<InPlaceFigures> auto& self, auto&& visit) {
  visit("time_us", self.time_us);
  visit("wrong", self.wrong);
}

void fields(Is<PairFigures> auto& self, auto&& visit) {
  visit("one_way_us", self.one_way_us);
  visit("round_trip_us", self.round_trip_us);
  visit("one_way_gbs", self.one_way_gbs);
  visit("two_way_gbs", self.two_way_gbs);
  visit("window", self.window);
}

void fields(Is<OverlapFigures> auto& self, auto&& visit) {
  visit("beside", self.beside);
  visit("beside_alone_us", self.beside_alone_us);
  visit("together_us", self.together_us);
  visit("beside_together_us", self.beside_together_us);
  visit("both_us", self.both_us);
  visit("overlap", self.overlap);
}

void fields(Is<QuantisedFigures> auto& self, auto&& visit) {
  visit("bits", self.bits);
  visit("wire_bytes", self.wire_bytes);
  visit("quantise_us", self.quantise_us);
  visit("send_us", self.send_us);
  visit("restore_us", self.restore_us);
  visit("max_error", self.max_error);
  visit("rms_error", self.rms_error);
}

void fields(Is<BenchPoint> auto& self, auto&& visit) {
  visit("op", self.op);
  visit("collective", self.collective);
  visit("dtype", self.dtype);
  visit("reduction", self.reduction);
  visit("root", self.root);
  visit("group", self.group);
  visit("ranks", self.ranks);
  visit("nodes", self.nodes);
  visit("bytes", self.bytes);
  visit("elems", self.elems);
  visit("time_us", self.time_us);
  visit("algbw_gbs", self.algbw_gbs);
  visit("busbw_gbs", self.busbw_gbs);
  visit("wrong", self.wrong);
  visit("iterations_us", self.iterations_us);
  visit("slowest_rank", self.slowest_rank);
  visit("expected_us", self.expected_us);
  visit("gflops", self.gflops);
  visit("in_place", self.in_place);
  visit("pair", self.pair);
  visit("overlap", self.overlap);
  visit("quantised", self.quantised);
}

template <typename T>
constexpr bool is_optional = false;
template <typename T>
constexpr bool is_optional<std::optional<T>> = true;

template <typename T>
Value write(const T& item) {
  if constexpr (is_optional<T>) {
    return item ? write(*item) : Value();
  } else if constexpr (std::is_enum_v<T>) {
    return name_of(item);
  } else if constexpr (Is<T, Spread>) {
    return spread_to_value(item);
  } else if constexpr (std::is_arithmetic_v<T> || Is<T, std::string>) {
    return item;
  } else {
    Value object;
    fields(item, [&](std::string_view key, const auto& member) {
      if (Value value = write(member); !value.is_null() || key == "wrong") object.set(key, std::move(value));
    });
    return object;
  }
}

template <typename Known>
Known known_name(std::optional<Known> found, const Value& value, std::string_view key) {
  if (!found) fail("{} {} is unknown", key, value.to_text());
  return *found;
}

template <typename T>
void read(const Value& value, std::string_view key, T& item) {
  if constexpr (is_optional<T>) {
    if (!value.is_null()) read(value, key, item.emplace());
  } else if constexpr (Is<T, Count>) {
    item = value.as_count(key);
  } else if constexpr (Is<T, double>) {
    item = value.as_number(key);
  } else if constexpr (Is<T, std::string>) {
    item = value.as_string(key);
  } else if constexpr (Is<T, DType>) {
    item = known_name(find_dtype(value.as_string(key)), value, key);
  } else if constexpr (Is<T, Collective>) {
    item = known_name(find_collective(value.as_string(key)), value, key);
  } else if constexpr (Is<T, Spread>) {
    item = read_spread(value);
  } else {
    fields(item, [&]<typename Member>(std::string_view name, Member& member) {
      if (!is_optional<Member> || value.find(name) != nullptr) read(value.at(name), name, member);
    });
  }
}

BenchPoint read_point(const Value& row, const BenchResult& result) {
  BenchPoint point;
  read(row, "a result", point);
  if (point.bytes < 0 || point.time_us < 0) fail("bytes and time_us cannot be negative");
  if (point.nodes < 1 || point.nodes > point.ranks) fail("{} ranks cannot be on {} nodes", point.ranks, point.nodes);
  if (point.group < 0 || point.group >= std::ssize(result.groups)) fail("there is no group {}", point.group);
  if (point.slowest_rank < 0 || point.slowest_rank >= result.setting.ranks()) {
    fail("there is no rank {}", point.slowest_rank);
  }
  return point;
}

BenchResult read_document(const Value& document) {
  BenchResult result{.setting = read_run_setting(document),
                     .warmups = document.at("warmups").as_count("warmups"),
                     .iterations = document.at("iterations").as_count("iterations"),
                     .blocking = document.at("blocking").as_bool("blocking")};
  if (const Value* cluster = document.find("cluster")) result.cluster = cluster->as_string("cluster");
  if (const Value* error = document.find("error")) result.error = error->as_string("error");
  for (const Value& group : document.at("groups").as_array("groups")) {
    std::vector<Count>& members = result.groups.emplace_back();
    for (const Value& rank : group.as_array("a group")) members.push_back(rank.as_count("a group's rank"));
  }
  for (const Value& row : document.at("results").as_array("results")) {
    try {
      result.points.push_back(read_point(row, result));
    } catch (const InputError& error) {
      fail("result {}: {}", result.points.size() + 1, error.what());
    }
  }
  return result;
}

}  // namespace
}  // namespace bench_file

Value bench_result_to_value(const BenchResult& result) {
  Value document = result_header(bench_file::kind, bench_file::newest_version, result.setting);
  if (!result.error.empty()) document.set("error", result.error);
  if (!result.cluster.empty()) document.set("cluster", result.cluster);
  document.set("warmups", result.warmups).set("iterations", result.iterations).set("blocking", result.blocking);
  Value::Array groups;
  for (const std::vector<Count>& members : result.groups) groups.push_back(Value::array_of(members));
  Value::Array rows;
  for (const BenchPoint& point : result.points) {
    rows.push_back(bench_file::write(point));
    rows.back().set("slowest_host", result.setting.hosts.at(point.slowest_rank));
  }
  document.set("groups", std::move(groups)).set("results", std::move(rows));
  return document;
}

bool is_bench_result(const Value& document) { return is_versioned(document, bench_file::kind); }

BenchResult read_bench_result(const Value& document, std::string_view source) {
  version_of(document, bench_file::kind, bench_file::newest_version, source);
  try {
    return bench_file::read_document(document);
  } catch (const InputError& error) {
    fail("{}: {}", source, error.what());
  }
}

std::vector<BenchmarkRun> runs_of(const BenchResult& result) {
  std::vector<BenchmarkRun> runs;
  std::map<std::tuple<std::string, std::optional<Collective>, Count, DType>, std::size_t> index_of;
  for (const BenchPoint& point : result.points) {
    const auto [index, is_new] =
        index_of.try_emplace({point.op, point.collective, point.group, point.dtype}, runs.size());
    if (is_new) {
      const BenchmarkGroup group = result.group_of(point);
      runs.push_back({.tool = "tutti",
                      .test = point.op,
                      .op = point.collective,
                      .ranks = group.ranks,
                      .device = result.setting.device,
                      .all_ranks = group.all_ranks,
                      .all_send = group.all_send});
      if (point.group >= 0 && point.group < std::ssize(result.groups)) {
        for (const Count rank : result.groups[point.group]) {
          if (rank >= 0 && rank < result.setting.ranks()) runs.back().hosts.push_back(result.setting.hosts[rank]);
        }
      }
    }
    runs[index->second].points.push_back({point.bytes, point.time_us, point.all_wrong()});
  }
  return runs;
}

}  // namespace tutti
