#pragma once

#include "cli/command.hpp"

// The subcommands of `tutti sweep` that add runs.

namespace tutti {

inline constexpr OptionSpec sweep_folder_spec{"folder", "FOLDER", "The sweep's folder", OptionSpec::Kind::positional};

/// Absolute. Throws InputError if none is given.
std::string sweep_folder(const Options& options);

Command sweep_create_command();
Command sweep_refine_command();

}  // namespace tutti
