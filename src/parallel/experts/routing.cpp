#include "parallel/experts/routing.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

namespace tutti {
namespace {

/// Loads around 1 whose standard deviation is `imbalance`, before those below zero are cut off.
std::vector<double> expert_loads(Count experts, double imbalance, Count seed) {
  // The standard fixes this engine's output but no distribution's, and a workload must be the same everywhere.
  std::mt19937_64 engine(static_cast<std::uint64_t>(seed));
  std::vector<double> loads(static_cast<std::size_t>(experts));
  for (double& load : loads) load = std::ldexp(static_cast<double>(engine()), -64);
  const auto count = static_cast<double>(experts);
  const double mean = std::accumulate(loads.begin(), loads.end(), 0.0) / count;
  for (double& load : loads) load -= mean;
  const double deviation = std::sqrt(std::inner_product(loads.begin(), loads.end(), loads.begin(), 0.0) / count);
  for (double& load : loads) load = std::max(0.0, 1 + imbalance * load / deviation);
  return loads;
}

/// Rounds the running sum, so that no row is lost.
std::vector<Count> rows_by_rank(std::vector<double> loads, Count ranks, Count rows) {
  std::partial_sum(loads.begin(), loads.end(), loads.begin());
  std::vector<Count> shares;
  Count given = 0;
  for (Count rank = 1; rank <= ranks; ++rank) {
    const double reached = loads[static_cast<std::size_t>(rank * std::ssize(loads) / ranks - 1)] / loads.back();
    shares.push_back(std::llround(reached * static_cast<double>(rows)) - given);
    given += shares.back();
  }
  return shares;
}

}  // namespace

Routing::Routing(LayerWriter& out, const op::RoutedTokens& tokens, const RoutingOptions& options)
    : workload_(&out.workload()), groups_(&out.groups()), ep_(out.job().layout.ep), etp_(out.job().layout.etp) {
  const Count rows = out.batch().own_tokens * tokens.copies;
  if (options.capacity_factor > 0) {
    const double mean = static_cast<double>(rows) / static_cast<double>(tokens.experts);
    const auto capacity = static_cast<Count>(std::ceil(mean * options.capacity_factor));
    sent_rows_ = received_rows_ = checked_product("the experts' capacity", {capacity, tokens.experts});
    return;
  }
  sent_rows_ = received_rows_ = rows;
  if (ep_ == 1 || (options.imbalance <= 0 && rows % ep_ == 0)) return;
  rows_to_rank_ = rows_by_rank(expert_loads(tokens.experts, options.imbalance, options.seed), ep_, rows);
  received_rows_ = ep_ * *std::max_element(rows_to_rank_.begin(), rows_to_rank_.end());
}

std::uint32_t Routing::add(Splits splits) const {
  splits.rows = workload_->groups[groups_->ep].axes.front();
  workload_->splits.push_back(std::move(splits));
  return static_cast<std::uint32_t>(workload_->splits.size() - 1);
}

Comm Routing::exchange(DType dtype, Count columns, bool outward) const {
  Comm call{.op = Collective::all_to_all,
            .dtype = dtype,
            .group = groups_->ep,
            .in_elems = (outward ? sent_rows_ : received_rows_) * columns,
            .out_elems = (outward ? received_rows_ : sent_rows_) * columns};
  if (rows_to_rank_.empty()) return call;
  Splits splits{.for_member = rows_to_rank_, .back = !outward};
  for (Count& elems : splits.for_member) elems *= columns;
  call.splits = add(std::move(splits));
  return call;
}

Comm Routing::share(Collective op, DType dtype, Count columns) const {
  const bool gathers = op == Collective::all_gather;
  const Count own = received_rows_ * columns;
  Comm call{.op = op,
            .dtype = dtype,
            .group = groups_->etp,
            .in_elems = gathers ? own : own * etp_,
            .out_elems = gathers ? own * etp_ : own};
  if (rows_to_rank_.empty() || etp_ == 1) return call;
  // The members of one such group hold the same experts, and so as many rows as each other.
  Splits splits;
  for (const Count rows : rows_to_rank_) {
    (gathers ? splits.recv : splits.send).emplace_back(static_cast<std::size_t>(etp_), rows * ep_ * columns);
  }
  call.splits = add(std::move(splits));
  return call;
}

}  // namespace tutti
