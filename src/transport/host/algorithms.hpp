#pragma once

#include "transport/backend.hpp"

namespace tutti {

/// The tag of the transfers that make up collectives.
inline constexpr int collective_tag = 0;

/// Builds a collective from a channel's transfers, with avg as sum. `scratch` is kept between calls.
void run_from_transfers(const Call& call, Channel& channel, int position, int size, std::vector<std::byte>& scratch);

}  // namespace tutti
