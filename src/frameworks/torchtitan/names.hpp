#pragma once

#include "base/warnings.hpp"
#include "job/job.hpp"

// torchtitan's names for models, schedules and types.

namespace tutti::torchtitan {

/// A model that torchtitan defines in its code.
struct Flavor {
  std::string_view name;
  std::string_view flavor;
  std::string_view preset;
};

/// Null if tutti has no preset of it.
const Flavor* find_flavor(std::string_view name, std::string_view flavor);

/// One to be filled in, with a warning, if no flavor has the model's shape. Throws InputError if none could have.
Flavor flavor_of(const Model& model, Warnings& warnings);

/// Empty for a schedule that PyTorch lacks.
std::string_view class_of(ScheduleKind schedule);
/// Throws InputError if the job has a schedule of its own.
void refuse_listed_schedule(const Job& job);
/// In any letter case.
std::optional<ScheduleKind> schedule_of_class(std::string_view name);

/// Throws InputError for fp16.
std::string_view dtype_name(DType dtype);

/// Each chunk's modules, as a list of lists that is both TOML and Python. `head` is what the version calls the head.
std::string module_lists(std::span<const Count> chunk_layers, std::string_view head);

}  // namespace tutti::torchtitan
