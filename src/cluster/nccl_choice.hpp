#pragma once

#include <string_view>

#include "cluster/nccl_environment.hpp"

// What NCCL chooses for a call. It goes by an estimate of its own, with fixed figures, and so not always for the
// fastest. The rules and figures are those of NCCL 2.30 (NVIDIA, src/graph/tuning.cc, connect.cc and enqueue.cc).

namespace tutti {

enum class NcclGeneration : std::uint8_t { volta, ampere, hopper, blackwell };

/// Ada counts as Ampere, as it does in NCCL. So do AMD's GPUs, whose RCCL has tables of its own that tutti lacks.
NcclGeneration nccl_generation_of(std::string_view family);

/// What NCCL knows of a communicator. It counts an NVLink domain as one node.
struct CommunicatorShape {
  NcclGeneration generation = NcclGeneration::hopper;
  double ranks = 2;
  double domains = 1;
  double local_gb_per_s = 0;     ///< Nominal, from a GPU to the other members of its domain.
  double nics = 1;               ///< By which the members of a domain leave it.
  double nic_gb_per_s = 0;       ///< Nominal.
  double plugin_latency_us = 0;  ///< What the network's plugin adds to NCCL's figure for a hop.
  bool over_pcie = false;
  bool has_nvls = false;
  bool has_ll = true;
  bool has_ll128 = true;  ///< Unless NCCL_PROTO asks for it.
};

struct NcclChoice {
  NcclAlgorithm algorithm = NcclAlgorithm::ring;
  NcclProtocol protocol = NcclProtocol::simple;
  double channels = 1;  ///< Those that the call uses: each is a thread block with a ring or tree of its own.
};

/// NCCL's search for rings ends at this many.
inline constexpr double most_nccl_rings = 16;
/// GPUs of a domain that carry NVLS trees over the network. NCCL's rates for each add up to those measured at 8.
inline constexpr double most_nvls_tree_rails = 8;

/// For an all-reduce, all-gather, reduce-scatter, broadcast or reduce whose larger buffer has `bytes`. Where the
/// environment leaves no algorithm, it is a ring, as in NCCL up to 2.23.
NcclChoice choose_for_collective(const CommunicatorShape& comm, Collective op, double bytes,
                                 const NcclEnvironment& environment);

/// The protocol and channels of a send of `bytes` to one peer, alone or within an all-to-all.
NcclChoice choose_for_send(const CommunicatorShape& comm, double bytes);

/// The payload that a call has under way when its buffers are full.
double bytes_in_flight(const NcclChoice& choice);

}  // namespace tutti
