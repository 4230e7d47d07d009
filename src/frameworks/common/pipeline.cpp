#include "frameworks/common/pipeline.hpp"

#include <algorithm>

namespace tutti {
namespace {

void repeat_in_order(Workload& workload, BlockBuilder& step, std::initializer_list<BlockId> blocks, Count times) {
  if (times <= 0) return;
  BlockBuilder body(workload);
  BlockBuilder& target = times == 1 ? step : body;
  for (const BlockId block : blocks) target.run(block);
  step.run(body.finish(), times);
}

}  // namespace

void emit_pipeline_stage(Workload& workload, BlockBuilder& step, const Passes& passes, const StageLinks& links,
                         Count warm_up, Count microbatches) {
  warm_up = std::min(warm_up, microbatches);
  const Count steady = microbatches - warm_up;
  const auto forwards = [&](BlockId forward, Count times) {
    repeat_in_order(workload, step, {links.recv_forward, forward, links.send_forward}, times);
  };
  const auto pairs = [&](BlockId forward, BlockId backward, BlockId then, Count times) {
    repeat_in_order(workload, step, {forward, links.send_forward_recv_backward, backward, then}, times);
  };
  const auto backwards = [&](BlockId backward, Count times) {
    repeat_in_order(workload, step, {links.recv_backward, backward, links.send_backward}, times);
  };

  const Count special_first = passes.first_forward != passes.forward ? 1 : 0;
  const Count special_last = passes.last_backward != passes.backward ? 1 : 0;
  if (warm_up > 0) {
    forwards(passes.first_forward, special_first);
    forwards(passes.forward, warm_up - special_first);
  }
  if (steady > 0) {
    const bool opens = warm_up == 0 && special_first == 1;
    const Count opening_pairs = opens && steady > 1 ? 1 : 0;
    step.run(links.recv_forward);
    pairs(passes.first_forward, passes.backward, links.send_backward_recv_forward, opening_pairs);
    pairs(passes.forward, passes.backward, links.send_backward_recv_forward, steady - 1 - opening_pairs);
    pairs(opens && steady == 1 ? passes.first_forward : passes.forward,
          warm_up == 0 ? passes.last_backward : passes.backward, links.send_backward, 1);
  }
  if (warm_up > 0) {
    backwards(passes.backward, warm_up - special_last);
    backwards(passes.last_backward, special_last);
  }
}

InterleavedOrder::Turn InterleavedOrder::at(Count index) const {
  const Count first = index / period() * group;
  const Count size = std::min(group, microbatches - first);
  const Count within = index - first * chunks;
  const Count microbatch = first + within % size;
  const Count end = std::min(first + size, microbatches - 1);
  const Count alike = microbatch == 0 ? 1 : std::max<Count>(1, end - microbatch);
  return {.chunk = within / size, .microbatch = microbatch, .alike = alike};
}

}  // namespace tutti
