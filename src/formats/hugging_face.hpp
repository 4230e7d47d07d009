#pragma once

#include "base/warnings.hpp"
#include "model/model.hpp"
#include "tutti/base/value.hpp"

namespace tutti {

bool is_hugging_face_config(const Value& document);

/// Throws InputError, naming `source`, for an unknown architecture or a bad value.
Model read_hugging_face_config(const Value& document, std::string_view source, Warnings& warnings);

/// The model of --model, a preset, a config.json or its folder, with the shape options applied.
Model load_model(const Options& options, Warnings& warnings);

}  // namespace tutti
