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

/// The shape options that give experts to some layers.
struct ExpertRule {
  Count dense_layers = 0;
  Count period = 1;
  Count shift = 0;
};

/// The rule that gives experts to just the layers whose digit is 1, if there is one.
std::optional<ExpertRule> find_expert_rule(std::string_view digits);

struct PipelineLayout {
  std::vector<Count> chunk_layers;  ///< Of the decoder.
  Count mtp_layers = 0;
  Count chunks_after_mtp = 0;  ///< From the first of those.
};

/// Of text such as Et*3|(tt|)*29,mL.
std::optional<PipelineLayout> read_pipeline_layout(std::string_view text);

std::string spell_pipeline_layout(const std::vector<Count>& chunk_layers, Count mtp_layers = 0,
                                  bool mtp_standalone = false);

}  // namespace tutti::megatron
