#pragma once

#include <span>
#include <string>

#include "tutti/base/dtype.hpp"

namespace tutti {

// Quantities as people read them, to about three digits.

std::string human_bytes(double bytes);                 ///< 1.50 GiB
std::string human_seconds(double seconds);             ///< 12.3 ms
std::string human_count(double count);                 ///< 70.6 B
std::string human_bandwidth(double bytes_per_second);  ///< 48.2 GB/s, decimal as in nccl-tests
std::string percent(double fraction);                  ///< 41.3%
std::string with_commas(Count count);                  ///< 16,384

std::string join_counts(std::span<const Count> counts, std::string_view separator);

/// "1 run", "1,024 runs".
std::string counted(Count count, std::string_view thing);

/// "ranks 1, 4 and 7", cut short after the first `most`.
std::string name_ranks(std::span<const Count> ranks, std::size_t most = 8);
std::string name_ranks(std::span<const int> ranks);

}  // namespace tutti
