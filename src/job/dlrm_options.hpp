#pragma once

#include <vector>

#include "base/option_reader.hpp"

namespace tutti {

/// A recommendation model, in the terms and with the defaults of PARAM's dlrm.py.
struct DlrmOptions {
  enum class Interaction : std::uint8_t { dot, cat };

  std::vector<Count> table_rows;
  Count width = 0;            ///< Of a table's row.
  std::vector<Count> bottom;  ///< The bottom MLP's widths, from its input on.
  std::vector<Count> top;     ///< The top MLP's, without its input, which the interaction decides.
  Interaction interaction = Interaction::dot;
  bool interaction_itself = false;
  Count project_size = 0;
  std::vector<Count> indices_per_lookup;  ///< One for all tables, or one for each.
  bool fixed_indices = false;
  bool perf_debug = false;
  bool real_model = false;
};

DlrmOptions read_dlrm_options(OptionReader& in);
inline std::span<const OptionSpec> dlrm_option_specs() { return specs_of<read_dlrm_options>(); }

/// For a language model's job: defines the options above, and refuses each that is given.
void refuse_dlrm_options(OptionReader& in);

}  // namespace tutti
