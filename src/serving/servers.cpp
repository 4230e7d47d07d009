#include "serving/servers.hpp"

#include <set>

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "parallel/experts/deepep.hpp"

namespace tutti {
namespace {

/// The held degree, or the powers of two and the divisors of the GPUs up to `most`.
std::set<Count> degrees_to_try(const Given<Count>& held, Count gpus, Count most) {
  if (held) return {*held};
  std::set<Count> degrees;
  for (const Count degree : divisors(gpus)) degrees.insert(degree);
  for (Count degree = 1; degree <= gpus; degree *= 2) degrees.insert(degree);
  degrees.erase(degrees.upper_bound(most), degrees.end());
  return degrees;
}

/// Replicas belong to one server only if they share experts. Those are cut across replicas only if that is held.
std::vector<JobOptions> list_layouts(const ServingSearch& search, const Model& model, const Cluster& cluster) {
  constexpr Count usual_most_stages = 8;
  const JobOptions& held = search.job;
  const Count gpus = *held.gpus;
  const Count most_replicas = model.has_experts() && held.ep.value_or(0) != 1 ? search.max_dp.value_or(gpus) : 1;
  std::vector<JobOptions> layouts;
  const auto add = [&](Count tp, Count pp, Count dp, Count ep, DispatcherKind dispatcher) {
    if (held.ep.value_or(ep) != ep || ep > search.max_ep.value_or(ep)) return;
    if (held.dispatcher.value_or(dispatcher) != dispatcher) return;
    JobOptions& layout = layouts.emplace_back(held);
    layout.gpus.emplace(tp * pp * dp);
    layout.tp.emplace(tp);
    layout.pp.emplace(pp);
    layout.dp.emplace(dp);
    layout.ep.emplace(ep);
    if (dispatcher == DispatcherKind::deepep) layout.dispatcher.emplace(dispatcher);
  };
  for (const Count pp : degrees_to_try(held.pp, gpus, search.max_pp.value_or(usual_most_stages))) {
    for (const Count tp : degrees_to_try(held.tp, gpus, search.max_tp.value_or(joined_gpus(cluster)))) {
      for (const Count dp : degrees_to_try(held.dp, gpus, most_replicas)) {
        if (tp * pp > gpus / dp) continue;
        if (dp == 1 || held.dp) add(tp, pp, dp, 1, DispatcherKind::allgather);
        if (!model.has_experts() || tp * dp == 1) continue;
        add(tp, pp, dp, tp * dp, DispatcherKind::allgather);
        if (dp > 1) add(tp, pp, dp, tp * dp, DispatcherKind::deepep);
      }
    }
  }
  return layouts;
}

}  // namespace

std::deque<Server> list_servers(const ServingSearch& search, const Model& model, const Cluster& cluster,
                                ServingPlan& plan, Warnings& warnings) {
  require_room_for(cluster, *search.job.gpus);
  std::deque<Server> servers;
  std::string fault = "the degrees that are held or limited suit no server of so many GPUs";
  std::optional<Engine> roomiest;
  Count most_room = std::numeric_limits<Count>::min();
  for (const JobOptions& layout : list_layouts(search, model, cluster)) {
    Job job = draft_job(layout, model, warnings);
    std::optional<Rejection> rejection = check_job(job);
    if (!rejection) rejection = check_dispatcher(job, cluster);
    if (rejection) {
      if (plan.rejected.empty()) fault = std::move(rejection->message);
      ++plan.rejected[rejection->reason];
      continue;
    }
    Engine engine(std::move(job), cluster);
    const CacheRoom room = engine.room(engine.job().seq_len);
    if (room.sequences > 0) {
      servers.push_back({std::move(engine), room.sequences});
      continue;
    }
    ++plan.rejected["the weights leave no room for one sequence"];
    if (room.cache - room.sequence <= most_room) continue;
    most_room = room.cache - room.sequence;
    roomiest.emplace(std::move(engine));
  }
  plan.layouts = std::ssize(servers);
  if (!servers.empty()) return servers;
  if (!roomiest) fail("--gpus {}: no layout is valid: {}", *search.job.gpus, fault);
  const Layout& layout = roomiest->job().layout;
  fail(
      "--gpus {}: in no layout do the weights leave room for one sequence of {} tokens; the nearest, tp {} x pp {} x "
      "dp {}, "
      "lacks {:.1f} GiB on each GPU; give more GPUs, or --dtype fp8 or --kv-dtype fp8",
      *search.job.gpus, roomiest->job().seq_len, layout.tp, layout.pp, layout.dp,
      static_cast<double>(std::max<Count>(-most_room, 0)) / gib);
}

}  // namespace tutti
