#pragma once

#include "frameworks/megatron/script/launch.hpp"
#include "tutti/base/value.hpp"

// The YAML files that describe a job of Megatron's.

namespace tutti::megatron {

/// Of a mapping from flags to their values, at the top or under MODEL_ARGS. Nothing for any other document.
std::optional<Launch> find_launch(const Value& document, std::string_view source, const ScriptInput& input);

/// The job of NeMo 1's config, or of the run_config.yaml that Megatron-Bridge saves. Nothing for any other document.
std::optional<Options> read_nemo_config(const Value& document, std::string_view source, const Options& given,
                                        Warnings& warnings);

}  // namespace tutti::megatron
