#pragma once

#include <vector>

#include "model/tensors.hpp"

// The modules of a model as Transformers 5 builds it, which decide when hooks run and when gradients become ready.

namespace tutti {

/// How a framework changes the order in which gradients are ready.
struct GradientOrder {
  bool linear_is_one_operation = false;  ///< Which gives the weight's gradient before the bias's.
  bool leaves_as_registered = false;     ///< A leaf module's gradients are taken together, when all are there.
};

struct Module {
  /// Its own parameters, as positions in the section's tensors. They follow one another.
  std::size_t first = 0;
  std::size_t count = 0;
  std::vector<Part> parts;
  std::vector<std::size_t> gradients;  ///< The tensors whose gradients are ready after its backward, in order.
  bool entered_in_forward = true;      ///< Not if it only marks a place in its parent's work.
  bool entered_in_backward = true;
  bool left_in_backward = true;  ///< Not if its input needs no gradient.
  bool saves_tensors = true;
  bool is_leaf = false;  ///< It stands for its children too, which get no hooks.
};

/// The forward pass enters or leaves a module. Backward meets the same events in reverse, with the two swapped.
struct ModuleEvent {
  bool enters = true;
  Module module;
};

// Each takes the tensors of its section. The modules around the whole model are entered with the input and left with
// the output. A tied head has no parameter here.
std::vector<ModuleEvent> input_modules(const Model& model, const std::vector<Tensor>& tensors);
std::vector<ModuleEvent> layer_modules(const Model& model, const std::vector<Tensor>& tensors, GradientOrder order);
std::vector<ModuleEvent> output_modules(const std::vector<Tensor>& tensors);

/// Whether the model is GPT-2 or of Llama's family, whose kinds of modules recorded runs confirm.
bool module_order_is_recorded(const Model& model);

}  // namespace tutti
