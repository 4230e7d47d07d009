#pragma once

#include "base/warnings.hpp"
#include "model/model.hpp"
#include "tutti/base/value.hpp"

namespace tutti {

bool is_hugging_face_config(const Value& document);

/// Throws InputError, naming `source`, for an unknown architecture or a bad value.
Model read_hugging_face_config(const Value& document, std::string_view source, Warnings& warnings);

/// For a model that is not served, if its config says that the weights are quantised.
void warn_of_quantization(const Model& model, Warnings& warnings);

/// For a model that is served. A config's FP8 becomes the default of --dtype, and its other methods throw InputError
/// without that option. Warns if the type is not the checkpoint's.
void follow_quantization(const Model& model, Options& options, Warnings& warnings);

}  // namespace tutti
