#pragma once

#include <optional>

#include "cli/command.hpp"

namespace tutti {

/// --runs, --calibrate-on and --collectives.
std::span<const OptionSpec> predict_table_option_specs();

/// Predicts each row of the table that the options name. Nothing if they name none.
std::optional<Report> predict_tables(const Options& options, Invocation& invocation);

}  // namespace tutti
