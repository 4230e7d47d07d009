#include "parallel/pipeline/p2p.hpp"

#include <optional>

namespace tutti {

void exchange_on_demand(StageScript& script, const std::function<BlockId(P2pSet)>& exchange) {
  const std::vector<Action>& actions = script.list.actions;
  const auto input_of = [&](const Action& action) -> P2pSet {
    const Chunk& chunk = *script.stage.chunks[action.chunk];
    if (action.is_forward()) return chunk.has_input ? 0 : recv_forward;
    return chunk.has_output ? 0 : recv_backward;
  };
  const auto result_of = [&](const Action& action) -> P2pSet {
    const Chunk& chunk = *script.stage.chunks[action.chunk];
    if (action.is_forward()) return chunk.has_output ? 0 : send_forward;
    return chunk.has_input ? 0 : send_backward;
  };
  std::array<std::optional<BlockId>, 16> known{no_block};
  const auto block_of = [&](P2pSet transfers) {
    return known[transfers] ? *known[transfers] : known[transfers].emplace(exchange(transfers));
  };
  bool has_input = false;
  for (std::size_t place = 0; place < actions.size(); ++place) {
    const Action& action = actions[place];
    if (!has_input) script.lines[place].receive = block_of(input_of(action));
    has_input = action.paired || (!action.is_forward() && place + 1 < actions.size() && actions[place + 1].paired);
    script.lines[place].send = block_of(result_of(action) | (has_input ? input_of(actions[place + 1]) : 0));
  }
}

}  // namespace tutti
