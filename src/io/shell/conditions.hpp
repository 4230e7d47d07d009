#pragma once

#include <optional>
#include <span>
#include <string>

namespace tutti::shell {

/// Empty where it cannot be known without running the script.
using Truth = std::optional<bool>;

Truth both(Truth left, Truth right);
Truth either(Truth left, Truth right);
Truth opposite(Truth truth);

/// The outcome of `test`, [ ] or, with `patterns`, [[ ]], given the words between the brackets.
Truth test(std::span<const std::string> words, bool patterns);

/// Whether the word fits a pattern of `case`.
Truth matches(const std::string& word, const std::string& pattern);

}  // namespace tutti::shell
