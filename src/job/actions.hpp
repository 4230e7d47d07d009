#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tutti/base/dtype.hpp"

namespace tutti {

/// What a pipeline's stage does with one of its chunks: a micro-batch's pass, or a step of its data parallelism.
struct Action {
  /// A backward is both of the two gradients that follow it. The last three are added to a schedule, and are no part
  /// of one.
  enum class Kind : std::uint8_t { forward, backward, input_gradient, weight_gradient, unshard, reshard, reduce };

  Kind kind = Kind::forward;
  bool paired = false;  ///< A forward of the steady state. The backward that follows it is its partner.
  Count chunk = 0;      ///< Counted within the stage.
  Count microbatch = 0;

  bool is_forward() const { return kind == Kind::forward; }
  bool is_pass() const { return kind <= Kind::weight_gradient; }
  bool finds_input_gradient() const { return kind == Kind::backward || kind == Kind::input_gradient; }
  bool finds_weight_gradient() const { return kind == Kind::backward || kind == Kind::weight_gradient; }
};

/// What timelines call it.
constexpr std::string_view name_of_pass(Action::Kind kind) {
  return kind == Action::Kind::forward           ? "forward"
         : kind == Action::Kind::weight_gradient ? "weight gradient"
                                                 : "backward";
}

/// Every pass of a step, as each stage runs them.
struct ActionTable {
  std::vector<std::vector<Action>> stages;
  std::vector<Count> stage_of;  ///< For each chunk, in the model's order.
  Count microbatches = 0;

  Count chunks_on_stage() const { return std::ssize(stage_of) / std::ssize(stages); }
  /// The place in the model of each of the stage's chunks.
  std::vector<Count> chunks_of(Count stage) const;
};

/// Whether the text starts as a list of actions does, and so is neither a schedule's name nor a path.
bool starts_as_actions(std::string_view text);

/// Reads PyTorch's notation, in which 3F0 is the forward of micro-batch 0 through chunk 3, and B, I and W are the other
/// passes. Each line, or each part between |, holds one stage's actions with spaces or commas between them, and may
/// begin with the stage's number. [0F3 3B1] and (0F3;3B1)OVERLAP_F_B run together. Throws InputError with the place if
/// a pass is missing or repeated, or if the stages would wait for each other for ever.
ActionTable parse_actions(std::string_view text);

/// One stage's actions in that notation, with or without the brackets.
std::string spelled(const ActionTable& table, Count stage, bool marks_pairs);
/// All stages', on one line.
std::string spelled(const ActionTable& table);

}  // namespace tutti
