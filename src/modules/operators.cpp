#include "modules/operators.hpp"

namespace tutti::op {
namespace {

/// Of `keys` in causal order, if a query sees at most `limit` of those before it; 0 is no limit.
double causal_share(Count limit, Count keys) {
  if (limit == 0 || limit >= keys) return 0.5;
  const double share = static_cast<double>(limit) / static_cast<double>(keys);
  return share - share * share / 2;
}

Count entry_count(const Mask& mask, Count seq_len) {
  return mask.compress_ratio > 0 ? seq_len / mask.compress_ratio : 0;
}

}  // namespace

Count key_count(const Mask& mask, Count seq_len) { return seq_len + entry_count(mask, seq_len); }

double visible_share(const Mask& mask, Count seq_len) {
  const auto tokens = static_cast<double>(seq_len);
  if (mask.chunk > 0) {
    const auto rest = static_cast<double>(seq_len % mask.chunk);
    return ((tokens - rest) * static_cast<double>(mask.chunk) + rest * rest) / (2 * tokens * tokens);
  }
  if (mask.compress_ratio == 0) return causal_share(mask.top_k > 0 ? mask.top_k : mask.window, seq_len);
  const Count entries = entry_count(mask, seq_len);
  const double seen =
      tokens * causal_share(mask.window, seq_len) + static_cast<double>(entries) * causal_share(mask.top_k, entries);
  return seen / static_cast<double>(seq_len + entries);
}

}  // namespace tutti::op
