#include "job/rank_grid.hpp"

namespace tutti {

RankGrid make_rank_grid(const Layout& layout, RankOrder order) {
  const Count inner = layout.tp * layout.cp;
  const Count expert_inner = layout.etp * layout.ep;
  const Count stages_inside = order == RankOrder::tp_cp_pp_dp ? layout.pp : 1;
  return {.tp = {1, layout.tp},
          .cp = {layout.tp, layout.cp},
          .dp = {inner * stages_inside, layout.dp},
          .pp = {order == RankOrder::tp_cp_pp_dp ? inner : inner * layout.dp, layout.pp},
          .etp = {1, layout.etp},
          .ep = {layout.etp, layout.ep},
          .edp = {expert_inner * stages_inside, layout.expert_dp()}};
}

}  // namespace tutti
