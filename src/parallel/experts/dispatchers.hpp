#pragma once

#include "lowering/options.hpp"

namespace tutti {

struct RoutingOptions {
  double capacity_factor = 0;  ///< Above 0, every expert's input is padded to capacity; 0 is dropless.
  double imbalance = 0;        ///< Dropless: the experts' loads deviate from the mean by this share.
  Count seed = 0;
  std::optional<DType> probability_dtype;  ///< On the wire too. By default that of the activations.

  bool operator==(const RoutingOptions&) const = default;
};

/// Each token goes only to the ranks of its experts.
std::shared_ptr<const ExpertDispatcher> all_to_all_dispatcher(const RoutingOptions& options = {});

/// The same with only the tokens, after an all-to-all of their counts; the probabilities stay at home. It has no
/// traffic over etp, for which the tokens must be gathered already.
std::shared_ptr<const ExpertDispatcher> token_dispatcher(const RoutingOptions& options = {});

/// Every rank gathers the tokens of all etp x ep ranks, and picks its experts' own.
std::shared_ptr<const ExpertDispatcher> all_gather_dispatcher(const RoutingOptions& options = {});

/// Every tp rank routes all of the group's tokens itself, to its shard of each expert. For etp = tp and no ep.
std::shared_ptr<const ExpertDispatcher> replicated_dispatcher();

}  // namespace tutti
