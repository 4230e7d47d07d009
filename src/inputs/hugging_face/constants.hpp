#pragma once

#include "base/options.hpp"
#include "tutti/base/value.hpp"

namespace tutti::hugging_face {

/// Adds the options of model/constants.hpp to those of the shape, for a language model's config of that family.
void add_constants(const Value& config, std::string_view family, Options& options);

}  // namespace tutti::hugging_face
