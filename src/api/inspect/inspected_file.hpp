#pragma once

#include <span>

#include "results/inspection.hpp"

namespace tutti::api {

/// The model of --model, where no file is given.
InspectedFile inspected_named_model(const Options& options, Warnings& warnings);

/// Throws InputError if the file is of no known kind, or malformed.
InspectedFile read_inspected(std::span<const std::string> paths, const Options& options, Warnings& warnings);

}  // namespace tutti::api
