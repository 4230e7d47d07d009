#pragma once

#include "io/shell/words.hpp"

namespace tutti::shell {

/// Follows the text's assignments and branches, and adds its commands to the script's. Their words keep their marks.
void walk(std::string_view text, int first_line, Script& script);

/// With `known` in place of the marks.
ShellWord without_marks(ShellWord word);

}  // namespace tutti::shell
