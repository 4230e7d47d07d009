#include "parallel/training_loop.hpp"

namespace tutti {
namespace {

/// What neighbouring stages share if they hold the same chunks.
class StageWork {
 public:
  StageWork(Workload& workload, const Stages& stages, const Stage& stage, const TrainingLoop& loop)
      : chunks_(stage.chunks), replicas_(loop.wrap(stage)), passes_(stage.chunks.size()) {
    BlockBuilder block(workload);
    block.allocate(MemoryKind::buffers, stages.workspace_bytes(stage));
    block.allocate(MemoryKind::weights, stage.scale_bytes());
    replicas_->allocate(block);
    loop.set_up(block, stage, *replicas_);
    set_up = block.finish();
    loop.end_step(block, stage, *replicas_);
    step_end = block.finish("optimizer");
  }

  bool suits(const Stage& stage) const { return stage.chunks == chunks_; }

  void add_to(StageScript& script) {
    if (script.has_every_action) {
      add_actions(script);
    } else {
      add_passes(script);
    }
    replicas_->add_to(script);
  }

  BlockId set_up = no_block;
  BlockId step_end = no_block;

 private:
  void add_actions(StageScript& script) {
    std::vector<bool> started(chunks_.size());
    for (std::size_t place = 0; place < script.lines.size(); ++place) {
      const Action& action = script.list.actions[place];
      const auto chunk = static_cast<std::size_t>(action.chunk);
      const bool first = action.is_forward() && !started[chunk];
      started[chunk] = started[chunk] || first;
      auto& known = passes_[chunk][first ? 7 : static_cast<std::size_t>(action.kind)];
      if (!known) known = action.is_forward() ? replicas_->forward(chunk, {first}) : replicas_->act(action.kind, chunk);
      script.lines[place].pass = *known;
    }
  }

  void add_passes(StageScript& script) {
    for (std::size_t place = 0; place < script.lines.size(); ++place) {
      const Action& action = script.list.actions[place];
      const Position position{action.microbatch == 0, action.microbatch == script.shape.microbatches - 1};
      const auto chunk = static_cast<std::size_t>(action.chunk);
      auto& known = passes_[chunk][(action.is_forward() ? 4 : 0) + (position.first ? 2 : 0) + (position.last ? 1 : 0)];
      if (!known)
        known = action.is_forward() ? replicas_->forward(chunk, position) : replicas_->backward(chunk, position);
      script.lines[place].pass = *known;
    }
  }

  std::vector<const Chunk*> chunks_;
  std::unique_ptr<DataParallel> replicas_;
  std::vector<std::array<std::optional<BlockId>, 8>> passes_;  ///< By chunk, and by kind and position.
};

}  // namespace

void write_programs(Workload& workload, const Stages& stages, const TrainingLoop& loop) {
  StageWriter writer(workload, stages.pipeline());
  std::optional<StageWork> work;
  for (const Stage& stage : stages.all()) {
    if (!work || !work->suits(stage)) work.emplace(workload, stages, stage, loop);
    StageScript script(stage, stages.pipeline(), loop.p2p != nullptr && loop.p2p->needs_every_action());
    work->add_to(script);
    if (loop.p2p != nullptr) loop.p2p->add_to(script);
    BlockBuilder step(workload);
    step.run(loop.step_start);
    if (const Count rounds = stages.pipeline().rounds; rounds > 1) {
      step.repeat(rounds, [&](BlockBuilder& round) { writer.write(round, script); });
    } else {
      writer.write(step, script);
    }
    step.run(work->step_end);
    workload.programs.push_back({work->set_up, step.finish(), stage.decoder_layers()});
  }
}

}  // namespace tutti
