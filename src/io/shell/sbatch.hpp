#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tutti {

/// The words of a script's #SBATCH lines, without their quotes and comments.
std::vector<std::string> sbatch_words(std::string_view script);

/// The last value that the words give a flag, as --name=V, --name V, -xV or -x V. `letter` is "-x", or empty.
std::optional<std::string> sbatch_value(std::span<const std::string> words, std::string_view name,
                                        std::string_view letter = {});

}  // namespace tutti
