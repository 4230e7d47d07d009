#include "io/shell/arithmetic.hpp"

#include <array>
#include <charconv>
#include <limits>

#include "base/text.hpp"
#include "io/limits.hpp"

namespace tutti::shell {
namespace {

using Number = std::optional<Count>;

struct Operator {
  std::string_view sign;
  int strength;
};
// Longer signs come first.
constexpr std::array<Operator, 12> operators{{{"**", 5},
                                              {"==", 1},
                                              {"!=", 1},
                                              {"<=", 2},
                                              {">=", 2},
                                              {"<", 2},
                                              {">", 2},
                                              {"+", 3},
                                              {"-", 3},
                                              {"*", 4},
                                              {"/", 4},
                                              {"%", 4}}};

Number apply(std::string_view sign, Count left, Count right) {
  Count result = 1;
  if (sign == "+") return __builtin_add_overflow(left, right, &result) ? Number() : result;
  if (sign == "-") return __builtin_sub_overflow(left, right, &result) ? Number() : result;
  if (sign == "*") return __builtin_mul_overflow(left, right, &result) ? Number() : result;
  if (sign == "**") {
    if (right < 0 || right > std::numeric_limits<Count>::digits) return {};
    for (Count i = 0; i < right; ++i) {
      if (__builtin_mul_overflow(result, left, &result)) return {};
    }
    return result;
  }
  if (sign == "/" || sign == "%") {
    if (right == 0 || left == std::numeric_limits<Count>::min()) return {};
    return sign == "/" ? left / right : left % right;
  }
  if (left == right) return sign.ends_with('=') && sign != "!=";
  return sign == "!=" || sign.starts_with(left < right ? '<' : '>');
}

struct Expression {
  std::string_view rest;
  const NumberOf& variable;

  bool take(std::string_view sign) {
    rest = trim(rest);
    const bool found = rest.starts_with(sign);
    if (found) rest.remove_prefix(sign.size());
    return found;
  }

  Number operand(int depth) {
    if (depth > limits::nesting) return {};
    if (take("(")) {
      const Number inner = chain(0, depth + 1);
      return take(")") ? inner : Number();
    }
    if (take("-")) {
      const Number inner = operand(depth + 1);
      return inner ? apply("-", 0, *inner) : inner;
    }
    if (const std::size_t length = name_length(rest); length > 0) {
      const std::string_view name = rest.substr(0, length);
      rest.remove_prefix(length);
      return variable(name);
    }
    Count number = 0;
    const int base = rest.starts_with('0') ? 8 : 10;
    const auto [stop, error] = std::from_chars(rest.data(), rest.data() + rest.size(), number, base);
    rest.remove_prefix(static_cast<std::size_t>(stop - rest.data()));
    return error == std::errc() ? number : Number();
  }

  /// Operands joined by operators stronger than `weaker`.
  Number chain(int weaker, int depth) {
    Number left = operand(depth);
    while (left) {
      rest = trim(rest);
      const Operator* next = operators.begin();
      while (next != operators.end() && !rest.starts_with(next->sign)) ++next;
      if (next == operators.end() || next->strength <= weaker) break;
      take(next->sign);
      const Number right = chain(next->strength - (next->sign == "**" ? 1 : 0), depth + 1);
      left = right ? apply(next->sign, *left, *right) : right;
    }
    return left;
  }
};

}  // namespace

std::optional<Count> evaluate(std::string_view expression, const NumberOf& variable) {
  Expression parser{expression, variable};
  const Number result = parser.chain(0, 0);
  return trim(parser.rest).empty() ? result : Number();
}

std::size_t name_length(std::string_view text) {
  std::size_t length = 0;
  for (const char c : text) {
    const bool letter = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
    if (!letter && (length == 0 || c < '0' || c > '9')) break;
    ++length;
  }
  return length;
}

}  // namespace tutti::shell
