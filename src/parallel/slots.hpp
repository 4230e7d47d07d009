#pragma once

#include "lowering/options.hpp"

namespace tutti {

// A pipeline's sends and receives.
inline constexpr Slot send_forward_slot = first_free_slot;
inline constexpr Slot recv_forward_slot = first_free_slot + 1;
inline constexpr Slot send_backward_slot = first_free_slot + 2;
inline constexpr Slot recv_backward_slot = first_free_slot + 3;
inline constexpr Slot exchange_slot = first_free_slot + 4;

/// For reductions of gradients. The slots up to the next belong to the data-parallel strategy too.
inline constexpr Slot gradient_slot = first_free_slot + 5;

/// From here on, for receives that are posted long before they are needed.
inline constexpr Slot first_receive_slot = 40;

}  // namespace tutti
