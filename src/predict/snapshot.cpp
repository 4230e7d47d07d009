#include "predict/snapshot.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace tutti {

void Snapshot::clear() {
  shape_.clear();
  times_.clear();
  hosts_.clear();
  totals_.clear();
  runs_left_.clear();
  runs_.clear();
}

bool Snapshot::repeats(const Snapshot& earlier, double period_s) const {
  const double rounding_s = 1e-13 * times_.front().value;
  for (std::size_t i = 0; i < times_.size(); ++i) {
    if (std::abs(times_[i].value - earlier.times_[i].value - period_s) > rounding_s) return false;
  }
  for (std::size_t i = 0; i < hosts_.size(); ++i) {
    const double gain_s = period_s - (hosts_[i].time.value - earlier.hosts_[i].time.value);
    if (gain_s < -rounding_s || (gain_s > rounding_s && hosts_[i].ties != earlier.hosts_[i].ties)) return false;
  }
  return true;
}

bool Snapshot::skip_periods(const Snapshot& earlier) const {
  if (shape_ != earlier.shape_) return false;
  const double period_s = times_.front().value - earlier.times_.front().value;
  if (!repeats(earlier, period_s)) return false;
  Count periods = std::numeric_limits<Count>::max();
  for (std::size_t i = 0; i < runs_.size(); ++i) {
    if (earlier.runs_[i] == runs_[i]) return false;
    periods = std::min(periods, (runs_[i] - 1) / (earlier.runs_[i] - runs_[i]));
  }
  const auto times = static_cast<double>(periods);
  const auto extend = [&](const Figure& now, const Figure& before) {
    *now.place += times * (now.value - before.value);
  };
  for (const Figure& time : times_) *time.place += times * period_s;
  for (std::size_t i = 0; i < hosts_.size(); ++i) extend(hosts_[i].time, earlier.hosts_[i].time);
  for (std::size_t i = 0; i < totals_.size(); ++i) extend(totals_[i], earlier.totals_[i]);
  for (std::size_t i = 0; i < runs_.size(); ++i) *runs_left_[i] -= periods * (earlier.runs_[i] - runs_[i]);
  return true;
}

}  // namespace tutti
