#pragma once

#include <vector>

#include "tutti/base/dtype.hpp"

// A schedule is data: where each chunk of layers lives, and what each stage does in which order.

namespace tutti {

struct PipelineShape {
  Count stages = 1;
  Count chunks = 1;  ///< On each stage.
  Count microbatches = 1;
  Count group = 1;  ///< Micro-batches that pass a chunk in a row, where a stage has several chunks.
};

/// One micro-batch's pass through one of a stage's chunks.
struct Action {
  enum class Kind : std::uint8_t { forward, backward };

  Kind kind = Kind::forward;
  bool paired = false;  ///< A forward of the steady state. The backward that follows it is its partner.
  Count chunk = 0;      ///< Counted within the stage.
  Count microbatch = 0;

  bool is_forward() const { return kind == Kind::forward; }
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
};

/// All forwards, and then all backwards. One chunk on each stage.
extern const Schedule gpipe_schedule;
/// As many forwards as there are later stages, and then a forward and a backward in turn. One chunk on each stage.
extern const Schedule one_f_one_b_schedule;
/// 1F1B in which a group of micro-batches goes through each of a stage's chunks in turn.
extern const Schedule interleaved_schedule;

}  // namespace tutti
