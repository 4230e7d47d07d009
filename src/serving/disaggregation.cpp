#include "serving/disaggregation.hpp"

#include <cmath>

#include "base/numbers.hpp"

namespace tutti {
namespace {

// In a pipeline, each piece of a prompt follows the last at once.
Prefiller prefiller_of(Server& server, Count prompts) {
  const Count length = server.engine.job().load.prompt_len;
  const Count pieces = ceil_div(length, server.engine.limits().step_tokens);
  const StepBatch step = with_prompts({}, static_cast<double>(prompts * ceil_div(length, pieces)), length);
  const double interval_s = server.engine.interval_s(step);
  const double latency_s = server.engine.step_s(step) + static_cast<double>(pieces - 1) * interval_s;
  const Count held = server.fitting / prompts;
  const double service_s = std::max(static_cast<double>(pieces) * interval_s, latency_s / static_cast<double>(held));
  return {&server, prompts, latency_s, service_s, static_cast<double>(server.layout().dp * prompts) / service_s};
}

/// Of one GPU, by RDMA, or over NVLink if all GPUs share a domain.
double transfer_rate(const Cluster& cluster, Count gpus) {
  if (gpus <= cluster.nvlink_domain) return cluster.gpu_link_gb_per_s * 1e9 * cluster.constants.nvlink.efficiency;
  if (gpus <= joined_gpus(cluster))
    return cluster.device.host_gb_per_s * 1e9 * cluster.constants.nvlink.pcie_efficiency;
  return cluster.network_gbps * 1e9 / 8 / static_cast<double>(cluster.gpus_per_node) *
         cluster.constants.network.efficiency;
}

}  // namespace

std::vector<Prefiller> list_prefillers(std::deque<Server>& servers) {
  std::vector<Prefiller> all;
  for (Server& server : servers) {
    const Count most =
        std::min(server.most_running(), server.engine.limits().step_tokens / server.engine.job().load.prompt_len);
    all.push_back(prefiller_of(server, 1));
    if (most > 1) all.push_back(prefiller_of(server, most));
  }
  const auto gpus_of = [](const Prefiller& each) { return each.server->layout().gpus(); };
  std::ranges::stable_sort(all, {}, [&](const Prefiller& each) { return std::pair(gpus_of(each), each.latency_s); });
  std::vector<Prefiller> kept;
  for (const Prefiller& each : all) {
    if (kept.empty() || gpus_of(kept.back()) != gpus_of(each) || each.requests_per_s > kept.back().requests_per_s)
      kept.push_back(each);
  }
  return kept;
}

double decode_step_s(Server& server, Count batch) {
  const ServerLoad& load = server.engine.job().load;
  return server.engine.step_s({.decodes = stage_batch(server, batch), .context = load.prompt_len + load.output_len / 2},
                              std::min(batch, server.layout().pp));
}

// Each decoding GPU reads its own share of the cache, and the prefilling replica's GPUs together send all those shares.
Disaggregation::Disaggregation(const Prefiller& prefiller, const Decoder& decoder, Count gpus)
    : prefiller_(prefiller), decoder_(decoder), load_(decoder.server->engine.job().load), gpus_(gpus) {
  const Layout& from = prefiller.server->layout();
  const Layout& to = decoder.server->layout();
  const double receive_s = decoder.cache_bytes / transfer_rate(decoder.server->engine.cluster(), gpus);
  const double send_s = receive_s * static_cast<double>(to.tp * to.pp) / static_cast<double>(from.tp * from.pp);
  transfer_s_ = std::max(receive_s, send_s);
  prefill_rate_ = std::min(prefiller.requests_per_s, static_cast<double>(from.dp) / send_s);
  const double request_s = static_cast<double>(load_.output_len - 1) * decoder.tpot_s;
  decode_rate_ = static_cast<double>(to.dp) * std::min(static_cast<double>(decoder.batch) / request_s, 1 / receive_s);
}

Count Disaggregation::prefill_servers(Count decode_servers) const {
  return (gpus_ - decode_servers * decoder_.server->layout().gpus()) / prefiller_.server->layout().gpus();
}

Count Disaggregation::most_decode_servers() const {
  const double gpus_each = static_cast<double>(decoder_.server->layout().gpus()) +
                           static_cast<double>(prefiller_.server->layout().gpus()) * decode_rate_ / prefill_rate_;
  auto servers = static_cast<Count>(static_cast<double>(gpus_) / gpus_each);
  while (servers > 0 &&
         static_cast<double>(servers) * decode_rate_ >= static_cast<double>(prefill_servers(servers)) * prefill_rate_)
    --servers;
  return servers == 0 && decoder_.batch == 1 && prefill_servers(1) > 0 ? 1 : servers;
}

// Requests reach the prefill servers at random and take equal times: half of Sakasegawa's wait for M/M/c. The lightest
// load has too few clients for that. They wait at most as Little's law says of the fewest that give its rate. The
// clients' first requests wait for half of all others' prompts.
LoadFigures Disaggregation::figures(Count decode_servers) const {
  const auto servers = static_cast<double>(prefill_servers(decode_servers));
  const double rate = std::min(static_cast<double>(decode_servers) * decode_rate_, servers * prefill_rate_);
  const double busy = rate / (servers * prefill_rate_);
  const double first_share = 1 / static_cast<double>(load_.requests);
  const double decode_s = static_cast<double>(load_.output_len - 1) * decoder_.tpot_s;
  const double unqueued_s = front_end_s(decoder_.server->engine.cluster()) + prefiller_.latency_s + transfer_s_;
  double wait_s =
      busy < 1 ? prefiller_.service_s * std::pow(busy, std::sqrt(2 * (servers + 1)) - 1) / (2 * servers * (1 - busy))
               : HUGE_VAL;
  if (const double cycle_s = unqueued_s + decode_s; decode_servers == 1 && decoder_.batch == 1)
    wait_s = std::min(wait_s, std::ceil(rate * cycle_s) / rate - cycle_s);

  LoadFigures figures{.tpot_s = decoder_.tpot_s,
                      .output_tokens_per_s = rate * static_cast<double>(load_.output_len),
                      .queue_s = (1 - first_share) * wait_s,
                      .running = static_cast<double>(decoder_.batch)};
  const double steady_s = unqueued_s + figures.queue_s;
  const double of_cycle = first_share * busy / 2;
  figures.start_s = of_cycle * (steady_s + decode_s) / (1 - of_cycle);
  figures.ttft_s = steady_s + figures.start_s;
  return figures;
}

}  // namespace tutti
