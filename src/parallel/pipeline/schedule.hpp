#pragma once

#include <vector>

#include "job/job.hpp"

// A schedule is data: where each chunk of layers lives, and what each stage does in which order.

namespace tutti {

struct PipelineShape {
  Count stages = 1;
  Count chunks = 1;  ///< On each stage.
  Count microbatches = 1;
  Count group = 1;  ///< Micro-batches that pass a chunk in a row, where a stage has several chunks.
  std::shared_ptr<const ActionTable> listed;  ///< The user's own schedule.
  Count extra_warm_up = 0;  ///< Forwards beyond the schedule's own, so that paired passes do not depend on each other.
};

/// A run-length list. A repeated run holds neither the first nor the last micro-batch, and the actions around it go on
/// in its pattern, so that whoever looks at an action's neighbours may take the list as it stands.
struct ActionList {
  struct Run {
    std::size_t begin = 0;
    std::size_t end = 0;
    Count times = 1;
  };

  std::vector<Action> actions;
  std::vector<Run> repeated;  ///< In order.
};

struct Schedule {
  /// Of a chunk that is counted through the model.
  Count (*stage_of)(const PipelineShape& shape, Count chunk) = nullptr;
  ActionList (*actions)(const PipelineShape& shape, Count stage) = nullptr;
  /// The micro-batches that have passed one of a stage's chunks when its first backward begins.
  Count (*held)(const PipelineShape& shape, Count stage, Count chunk) = nullptr;
  /// Its lists have no repeated runs, may split the backward pass, and pair only passes that run together.
  bool lists_every_action = false;
  /// The weight gradients at the end of a stage's list that run while the next step begins. May be null.
  Count (*carried)(const PipelineShape& shape, Count stage) = nullptr;
};

/// All forwards, and then all backwards. One chunk on each stage.
extern const Schedule gpipe_schedule;
/// As many forwards as there are later stages, and then a forward and a backward in turn. One chunk on each stage.
extern const Schedule one_f_one_b_schedule;
/// 1F1B in which a group of micro-batches goes through each of a stage's chunks in turn.
extern const Schedule interleaved_schedule;

/// ZB-H1 of Qi et al., "Zero Bubble Pipeline Parallelism": 1F1B, with each stage's weight gradients as many
/// micro-batches late as there are stages before it. With several chunks it is PyTorch's interleaved zero bubble.
extern const Schedule zb_h1_schedule;
/// Their ZB-H2, which lets twice as many forwards in and holds twice as many weight gradients back.
extern const Schedule zb_h2_schedule;
/// Their ZB-V, as PyTorch has it. The model goes down the stages and up again, so each has two chunks.
extern const Schedule zbv_schedule;
/// DeepSeek's DualPipe cut in half, as PyTorch has it: the same V, in which a forward and a backward run together.
extern const Schedule dualpipev_schedule;
/// That of PipelineShape::listed.
extern const Schedule listed_schedule;

/// The one that the layout names, or else 1F1B, interleaved if a stage has several chunks.
const Schedule& schedule_of(const Layout& layout);

/// A stage's list with its runs written out, in which only passes that run together are paired.
std::vector<Action> every_action(const Schedule& schedule, const PipelineShape& shape, Count stage);
ActionTable action_table(const Schedule& schedule, const PipelineShape& shape);

}  // namespace tutti
