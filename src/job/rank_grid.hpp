#pragma once

#include "job/job.hpp"

namespace tutti {

/// One dimension of the rank grid. Rank r stands at position (r / stride) % size.
struct Axis {
  Count stride = 1;
  Count size = 1;
  bool ends_only = false;  ///< In a group: only the first and the last position take part.
  Count end_inset = 0;     ///< With `ends_only`: the position so many before the last takes its place.

  constexpr Count position(Count rank) const { return rank / stride % size; }

  constexpr Count far_end() const { return size - 1 - end_inset; }
  bool operator==(const Axis&) const = default;
};

struct RankGrid {
  Axis tp, cp, dp, pp;
  Axis etp, ep, edp;  ///< The experts' grid over the same ranks, with the same pp.
};

enum class RankOrder : std::uint8_t {
  tp_cp_dp_pp,  ///< Fastest first. Experts: etp, ep, edp, pp.
  tp_cp_pp_dp,  ///< Experts: etp, ep, pp, edp, which needs etp * ep == tp * cp for the stages to agree.
};

RankGrid make_rank_grid(const Layout& layout, RankOrder order = RankOrder::tp_cp_dp_pp);

}  // namespace tutti
