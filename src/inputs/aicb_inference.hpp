#pragma once

#include "base/warnings.hpp"
#include "model/model.hpp"
#include "tutti/base/value.hpp"

// What AICB's generators of inference workloads are given.

namespace tutti {

/// Whether the text has a command that starts one of them, or is a file of their flags.
bool starts_aicb_inference(std::string_view text);
/// `given` holds the flags beside --from.
Options read_aicb_inference(std::string_view text, const std::string& source, const Options& given, Warnings& warnings);

/// Its config of DeepSeek has keys of its own. The others are Hugging Face's.
bool is_aicb_deepseek_config(const Value& document);
Model read_aicb_deepseek_config(const Value& document, std::string_view source, Warnings& warnings);

}  // namespace tutti
