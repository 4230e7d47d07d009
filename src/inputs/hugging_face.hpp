#pragma once

#include "base/warnings.hpp"
#include "model/model.hpp"
#include "tutti/base/value.hpp"

namespace tutti {

bool is_hugging_face_config(const Value& document);

/// Throws InputError, naming `source`, for an unknown architecture or a bad value.
Model read_hugging_face_config(const Value& document, std::string_view source, Warnings& warnings);

}  // namespace tutti
