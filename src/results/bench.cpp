#include "results/bench.hpp"

namespace tutti {

Count total_wrong(const BenchResult& result) {
  Count wrong = 0;
  for (const BenchPoint& point : result.points) wrong += point.all_wrong();
  return wrong;
}

std::vector<BenchPoint> slowest_of_groups(const BenchResult& result) {
  std::vector<BenchPoint> rows;
  for (const BenchPoint& point : result.points) {
    if (point.group == 0) {
      rows.push_back(point);
      continue;
    }
    BenchPoint other = point;
    BenchPoint& slowest = rows.back();
    if (other.time_us > slowest.time_us) std::swap(other, slowest);
    if (slowest.wrong) *slowest.wrong += other.wrong.value_or(0);
    if (slowest.in_place && slowest.in_place->wrong) *slowest.in_place->wrong += other.in_place->wrong.value_or(0);
  }
  return rows;
}

double mean_busbw_gbs(std::span<const BenchPoint> rows) {
  double sum = 0;
  for (const BenchPoint& row : rows) sum += row.busbw_gbs * (1 + row.in_place_speedup()) / 2;
  return rows.empty() ? 0 : sum / static_cast<double>(rows.size());
}

}  // namespace tutti
