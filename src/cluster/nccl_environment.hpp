#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/collective.hpp"

namespace tutti {

enum class NcclAlgorithm : std::uint8_t { ring, tree, nvls, nvls_tree, pat };
/// LL and LL128 send flags among the data, which saves latency and costs bandwidth.
enum class NcclProtocol : std::uint8_t { ll, ll128, simple };

/// A value of NCCL_ALGO or NCCL_PROTO: for each of NCCL's five collectives, a bit for each enumerator that it allows.
struct NcclList {
  std::array<std::uint8_t, 5> allowed{};

  bool is_set() const { return allowed[0] != 0; }
  /// An unset list allows everything.
  bool allows(Collective op, NcclAlgorithm algorithm) const;
  bool allows(Collective op, NcclProtocol protocol) const;
  bool operator==(const NcclList&) const = default;
};

struct NcclEnvironment {
  NcclList algorithms;
  NcclList protocols;

  /// With `other`'s lists in place of those that are not set.
  NcclEnvironment over(const NcclEnvironment& other) const;
  bool operator==(const NcclEnvironment&) const = default;
};

/// In NCCL's syntax: "Ring,Tree", "^NVLS" or "ring;allreduce:tree". "auto" gives an unset list. Nothing if the text is
/// malformed, or leaves a collective only CollNet, which the cost model lacks.
std::optional<NcclList> parse_nccl_algorithms(std::string_view text);
std::optional<NcclList> parse_nccl_protocols(std::string_view text);

/// Allows the ring for each collective that the algorithms leave none of its own, as a tree does an all-gather. NCCL
/// would fail such a call.
NcclList with_rings_where_needed(NcclList algorithms);

/// Text that those parse.
std::string nccl_algorithms_text(const NcclList& list);
std::string nccl_protocols_text(const NcclList& list);

}  // namespace tutti
