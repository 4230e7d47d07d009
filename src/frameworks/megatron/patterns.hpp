#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tutti/base/dtype.hpp"

// The two small languages in which Megatron's flags describe layers. Each reader gives nothing for malformed text.

namespace tutti::megatron {

/// A Python expression over lists of 0 and 1, such as ([0]*3+[1]*58), as one digit for each layer.
std::optional<std::string> expand_layer_pattern(std::string_view text);

/// The decoder layers of each chunk in a pipeline layout such as Et*3|(tt|)*29,L.
std::optional<std::vector<Count>> read_pipeline_layout(std::string_view text);

std::string spell_pipeline_layout(const std::vector<Count>& chunk_layers);

}  // namespace tutti::megatron
