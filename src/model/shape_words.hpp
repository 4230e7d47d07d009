#pragma once

#include "base/options.hpp"
#include "base/text.hpp"

namespace tutti {

/// Sets the options of a table's entry, which is written as "layers=32 hidden=4096".
inline void set_shape_words(Options& options, std::string_view words, const std::string& origin = {}) {
  for (const std::string_view word : split_words(words)) {
    const std::size_t equals = word.find('=');
    const std::string_view name = word.substr(0, equals);
    options.set(name, std::string(word.substr(equals + 1)), origin.empty() ? origin : origin + std::string(name));
  }
}

}  // namespace tutti
