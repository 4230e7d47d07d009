#pragma once

#include <span>
#include <utility>

#include "base/options.hpp"
#include "base/warnings.hpp"

namespace tutti::megatron {

/// The job whose arguments Megatron lists when it starts: names in lower case, and values as Python prints them. They
/// are read as the flags of a script, without those that stand at their defaults.
Options read_arguments(std::span<const std::pair<std::string, std::string>> arguments, std::string_view source,
                       const Options& given, Warnings& warnings);

}  // namespace tutti::megatron
