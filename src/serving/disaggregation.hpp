#pragma once

#include "serving/servers.hpp"

// Prefill on GPUs of its own. Each request's cache then moves once, to the replica that decodes it.

namespace tutti {

/// A server that only prefills, with so many prompts in each replica's step.
struct Prefiller {
  const Server* server = nullptr;
  Count prompts = 1;
  double latency_s = 0;       ///< From a prompt's first step to its last.
  double service_s = 0;       ///< Of that, until the next prompts may start.
  double requests_per_s = 0;  ///< With every stage busy.
};

/// Those that no other of as many GPUs beats in both latency and rate.
std::vector<Prefiller> list_prefillers(std::deque<Server>& servers);

/// A server that only decodes, with so many sequences in each replica.
struct Decoder {
  const Server* server = nullptr;
  Count batch = 1;
  double tpot_s = 0;
  double cache_bytes = 0;  ///< Of one prompt, on one of its GPUs.
};

/// The batch of one of a replica's steps, since each stage has one.
inline Count stage_batch(const Server& server, Count batch) { return (batch - 1) / server.layout().pp + 1; }
double decode_step_s(Server& server, Count batch);

/// The pools share `gpus`: the decoders' servers take theirs, and the prefillers' as many as remain.
class Disaggregation {
 public:
  Disaggregation(const Prefiller& prefiller, const Decoder& decoder, Count gpus);

  Count prefill_servers(Count decode_servers) const;
  /// The most that leave prefill servers enough to keep up. One with a batch of 1 may outrun them, and is then
  /// idle at times. May be 0.
  Count most_decode_servers() const;
  /// For at most that many.
  LoadFigures figures(Count decode_servers) const;
  double transfer_s() const { return transfer_s_; }

 private:
  const Prefiller& prefiller_;
  const Decoder& decoder_;
  const ServerLoad& load_;
  Count gpus_;
  double transfer_s_ = 0;
  double prefill_rate_ = 0;  ///< This and the next are one server's requests a second.
  double decode_rate_ = 0;
};

}  // namespace tutti
