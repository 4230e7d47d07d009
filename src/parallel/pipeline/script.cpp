#include "parallel/pipeline/script.hpp"

namespace tutti {

StageScript::StageScript(const Stage& of_stage, const Pipeline& pipeline)
    : stage(of_stage),
      shape(pipeline.shape),
      list(pipeline.schedule->actions(shape, stage.index)),
      lines(list.actions.size()) {}

std::vector<std::size_t> StageScript::places_of(Action::Kind kind) const {
  std::vector<std::size_t> places;
  places.reserve(lines.size() / 2);
  for (std::size_t place = 0; place < lines.size(); ++place) {
    if (list.actions[place].kind == kind) places.push_back(place);
  }
  return places;
}

BlockId StageWriter::block_of(const Beat& beat) {
  const auto [known, is_new] = blocks_.try_emplace(beat, no_block);
  if (!is_new) return known->second;
  BlockBuilder block(workload_);
  for (const StageScript::Line& line : beat) {
    for (const BlockId part : {line.receive, line.gather, line.pass, line.reduce, line.send}) block.run(part);
  }
  return known->second = block.finish();
}

void StageWriter::write_lines(BlockBuilder& block, const StageScript& script, std::size_t begin, std::size_t end) {
  Beat last;
  BlockId last_block = no_block;
  for (std::size_t place = begin; place < end; ++place) {
    Beat beat{script.lines[place]};
    if (script.list.actions[place].paired) beat[1] = script.lines[++place];
    if (beat != last) last_block = block_of(beat);
    last = beat;
    block.run(last_block);
  }
}

void StageWriter::write(BlockBuilder& step, const StageScript& script) {
  step.allocate(MemoryKind::buffers, script.buffer_bytes);
  for (const BlockId block : script.opening) step.run(block);
  std::size_t done = 0;
  for (const ActionList::Run& run : script.list.repeated) {
    write_lines(step, script, done, run.begin);
    const bool paired = script.list.actions[run.begin].paired;
    if (run.end - run.begin == (paired ? 2 : 1)) {
      step.run(block_of({script.lines[run.begin], paired ? script.lines[run.begin + 1] : StageScript::Line{}}),
               run.times);
    } else {
      BlockBuilder body(workload_);
      write_lines(body, script, run.begin, run.end);
      step.run(body.finish(), run.times);
    }
    done = run.end;
  }
  write_lines(step, script, done, script.lines.size());
  for (const BlockId block : script.closing) step.run(block);
  step.free(MemoryKind::buffers, script.buffer_bytes);
}

}  // namespace tutti
