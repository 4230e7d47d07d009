#include "plan/comparison.hpp"

#include <algorithm>

#include "predict/breakdown.hpp"

namespace tutti {
namespace {

using NamedSeconds = std::vector<std::pair<std::string, double>>;

// For each sequence, so that layouts with different batches compare.
NamedSeconds parts_per_sequence(const PlannedLayout& layout) {
  const NamedTimeSplit split = mean_time_split(layout.prediction, layout.prediction.stages);
  NamedSeconds parts{{"compute", split.compute_s},
                     {"pipeline bubble", split.bubble_s},
                     {"optimizer", split.optimizer_s},
                     {"waiting for the host", split.host_s}};
  for (const auto& [group, seconds] : split.exposed_s)
    parts.emplace_back("exposed " + group + " communication", seconds);
  for (auto& part : parts) part.second /= static_cast<double>(layout.job.global_batch);
  return parts;
}

NamedSeconds where_time_is_lost(const PlannedLayout& loser, const PlannedLayout& winner) {
  NamedSeconds losses = parts_per_sequence(loser);
  for (const auto& [name, seconds] : parts_per_sequence(winner)) {
    for (auto& loss : losses) loss.second -= loss.first == name ? seconds : 0;
  }
  std::ranges::stable_sort(losses, std::greater<>(), &NamedSeconds::value_type::second);
  std::erase_if(losses, [least = 0.1 * losses.front().second](const auto& loss) { return loss.second <= least; });
  for (auto& loss : losses) loss.second *= static_cast<double>(loser.job.global_batch);
  return losses;
}

std::pair<Count, Count> complexity_of(const Job& job) {
  const Layout& layout = job.layout;
  const bool features[] = {layout.tp > 1,
                           layout.pp > 1,
                           layout.vpp > 1,
                           layout.cp > 1,
                           layout.ep > 1,
                           layout.etp != layout.tp,
                           !layout.stage_layers.empty(),
                           layout.schedule != ScheduleKind::unnamed,
                           layout.shard_replicas() > 1,
                           layout.offload != Offload::none,
                           job.recompute != Recompute::none,
                           job.dispatcher != DispatcherKind::unnamed,
                           job.ep_overlap};
  return {std::ranges::count(features, true), layout.gpus() / layout.dp};
}

}  // namespace

bool is_simpler(const Job& a, const Job& b) { return complexity_of(a) < complexity_of(b); }

LayoutComparison compare_with_winner(Plan rival, const PlannedLayout& winner) {
  using enum LayoutComparison::Outcome;
  if (rival.layouts.empty() && rival.nearest) return {.outcome = does_not_fit, .layout = std::move(rival.nearest)};
  if (rival.layouts.empty()) {
    return {.fault = rival.rejections.empty() ? "its degrees do not multiply to the GPUs within the limits"
                                              : rival.rejections.front().example};
  }
  const PlannedLayout& layout = rival.layouts.front();
  const double slowdown = winner.prediction.tokens_per_s() / layout.prediction.tokens_per_s() - 1;
  return {.outcome = slowdown < 0    ? faster
                     : slowdown == 0 ? best
                                     : slower,
          .layout = layout,
          .slowdown = slowdown,
          .losses_s = where_time_is_lost(layout, winner)};
}

}  // namespace tutti
