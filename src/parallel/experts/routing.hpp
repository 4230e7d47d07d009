#pragma once

#include "lowering/layer_writer.hpp"
#include "parallel/experts/dispatchers.hpp"

namespace tutti {

/// How many rows, each a token's copy for one expert, travel between the ranks of an expert-parallel group. Every rank
/// routes alike, so a popular expert's rank receives more from all.
class Routing {
 public:
  Routing(LayerWriter& out, const op::RoutedTokens& tokens, const RoutingOptions& options);

  Count sent_rows() const { return sent_rows_; }
  /// Those that the fullest rank multiplies, from all ranks of its expert-tensor-parallel group.
  Count expert_rows() const { return received_rows_ * etp_; }

  // The calls that move `columns` elements for each row.
  Comm to_experts(DType dtype, Count columns) const { return exchange(dtype, columns, true); }
  Comm from_experts(DType dtype, Count columns) const { return exchange(dtype, columns, false); }
  Comm gather(DType dtype, Count columns) const { return share(Collective::all_gather, dtype, columns); }
  Comm scatter(DType dtype, Count columns) const { return share(Collective::reduce_scatter, dtype, columns); }

 private:
  Comm exchange(DType dtype, Count columns, bool outward) const;
  Comm share(Collective op, DType dtype, Count columns) const;
  std::uint32_t add(Splits splits) const;

  Workload* workload_;
  const LayerGroups* groups_;
  Count ep_;
  Count etp_;
  Count sent_rows_ = 0;
  Count received_rows_ = 0;
  std::vector<Count> rows_to_rank_;  ///< From each rank. Empty if all are equal.
};

}  // namespace tutti
