#include <regex>

#include "base/fail.hpp"
#include "tutti/reduce/plan.hpp"

namespace tutti {

std::function<bool(std::string_view)> name_pattern(const std::string& expression) {
  try {
    return [pattern = std::regex(expression)](std::string_view name) {
      return std::regex_search(name.begin(), name.end(), pattern);
    };
  } catch (const std::regex_error& error) {
    fail("regular expression \"{}\": {}", expression, error.what());
  }
}

}  // namespace tutti
