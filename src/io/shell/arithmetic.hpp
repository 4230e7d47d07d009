#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "tutti/base/dtype.hpp"

namespace tutti::shell {

using NumberOf = std::function<std::optional<Count>(std::string_view name)>;

/// Whole-number arithmetic as in $(( )): + - * / % **, comparisons, brackets and variables. Gives nothing for other
/// operators, an unknown variable, an overflow or a division by zero.
std::optional<Count> evaluate(std::string_view expression, const NumberOf& variable);

/// How many characters at the start of `text` make a variable's name.
std::size_t name_length(std::string_view text);

}  // namespace tutti::shell
