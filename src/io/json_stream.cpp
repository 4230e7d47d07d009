#include "io/json_stream.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>

#include "base/fail.hpp"
#include "io/limits.hpp"

namespace tutti {
namespace {

bool in_json_word(char c) {
  return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '.' || c == '-' || c == '+';
}

/// Also knows nan, inf and infinity.
std::optional<double> json_number(std::string_view word) {
  double number = 0;
  const auto [stop, error] = std::from_chars(word.data(), word.data() + word.size(), number);
  if (error != std::errc() || stop != word.data() + word.size()) return std::nullopt;
  return number;
}

}  // namespace

void JsonStream::reject(std::string_view cause) const { fail("{}: line {}: {}", source_, line_, cause); }

void JsonStream::expected(std::string_view what) {
  const char found = peek();
  if (at_ == end_) reject(fmt::format("the JSON is cut short: it ends where {} should follow", what));
  if (found < ' ' || found > '~') {
    reject(fmt::format("expected {}, but found the byte {:#04x}", what, static_cast<unsigned char>(found)));
  }
  reject(fmt::format("expected {}, but found {}", what, found));
}

bool JsonStream::refill() {
  const std::string_view piece = input_ != nullptr ? input_->next() : std::string_view();
  at_ = piece.data();
  end_ = at_ + piece.size();
  return !piece.empty();
}

char JsonStream::peek_past_space() {
  while (at_ != end_ || refill()) {
    const char c = *at_;
    if (c == ' ' || c == '\t' || c == '\r' || c == '\n') {
      line_ += c == '\n' ? 1 : 0;
      ++at_;
    } else if (c == '/' || c == '#') {
      skip_comment();
    } else {
      return c;
    }
  }
  return '\0';
}

void JsonStream::skip_comment() {
  const auto take = [&] { return at_ != end_ || refill() ? *at_++ : '\0'; };
  const char second = take() == '#' ? '/' : take();
  if (second != '/' && second != '*') reject("a / outside quotes must begin a comment");
  for (char last = ' ', c = take();; last = c, c = take()) {
    if (c == '\0' && second == '*') reject("the JSON is cut short inside a comment");
    line_ += c == '\n' ? 1 : 0;
    if (second == '/' ? c == '\n' || c == '\0' : last == '*' && c == '/') return;
  }
}

void JsonStream::open(char bracket) {
  if (peek() != bracket) expected(bracket == '{' ? "an object" : "a list");
  ++at_;
  if (++depth_ > limits::nesting) reject(fmt::format("nested deeper than the limit of {}", limits::nesting));
}

bool JsonStream::more(char closing, bool first) {
  if (!first && peek() != closing) {
    if (peek() != ',') expected(closing == '}' ? "a comma or }" : "a comma or ]");
    ++at_;
  }
  if (peek() != closing) return true;
  ++at_;
  --depth_;
  return false;
}

std::string_view JsonStream::key() {
  if (peek() != '"') expected("a key in double quotes");
  std::string_view name = string();
  if (at_ == end_ || *at_ != ':') {
    name = key_.assign(name);  // Looking further may replace the piece that it points into.
    if (peek() != ':') expected("a colon");
  }
  ++at_;
  return name;
}

char JsonStream::take_in_string() {
  if (at_ == end_ && !refill()) reject("the JSON is cut short inside a string");
  return *at_++;
}

std::string_view JsonStream::string() {
  const char* const start = ++at_;
  const char* stop = start;
  while (stop != end_ && *stop != '"' && *stop != '\\' && *stop != '\n') ++stop;
  at_ = stop;
  if (stop != end_ && *stop == '"') {
    ++at_;
    return {start, stop};
  }
  token_.assign(start, stop);
  for (char c = take_in_string(); c != '"'; c = take_in_string()) {
    line_ += c == '\n' ? 1 : 0;
    if (c == '\\') {
      append_escape();
    } else {
      token_.push_back(c);
    }
    if (std::ssize(token_) > limits::string_bytes) {
      reject(fmt::format("a string is longer than the limit of {} MiB", limits::string_bytes / mib));
    }
  }
  return token_;
}

char32_t JsonStream::hex_unit() {
  std::string digits;
  while (digits.size() < 4) digits.push_back(take_in_string());
  unsigned unit = 0;
  if (std::from_chars(digits.data(), digits.data() + 4, unit, 16).ptr != digits.data() + 4) {
    reject("\\u must be followed by four hexadecimal digits");
  }
  return unit;
}

void JsonStream::append_escape() {
  constexpr std::string_view letters = "\"\\/bfnrt";
  constexpr std::string_view meanings = "\"\\/\b\f\n\r\t";
  const char c = take_in_string();
  if (const std::size_t known = letters.find(c); known != std::string_view::npos) {
    token_.push_back(meanings[known]);
  } else if (c != 'u') {
    token_.append({'\\', c});
  } else if (const char32_t unit = hex_unit(); unit < 0xD800 || unit >= 0xDC00) {
    append_utf8(token_, unit);
  } else {
    if (take_in_string() != '\\' || take_in_string() != 'u') reject("a \\u escape holds half a character");
    append_utf8(token_, 0x10000 + ((unit - 0xD800) << 10U) + (hex_unit() & 0x3FFU));
  }
}

std::string_view JsonStream::word() {
  constexpr std::size_t longest = 1024;
  if (!in_json_word(peek())) expected("a value");
  const char* const start = at_;
  const char* stop = start;
  while (stop != end_ && in_json_word(*stop)) ++stop;
  at_ = stop;
  if (stop != end_) return {start, stop};
  token_.assign(start, stop);
  while ((at_ != end_ || refill()) && in_json_word(*at_) && token_.size() < longest) token_.push_back(*at_++);
  return token_;
}

std::string_view JsonStream::scalar() {
  const char first = peek();
  if (first == '"') return string();
  if (first != '{' && first != '[') return word();
  skip();
  return {};
}

double JsonStream::number() {
  const std::string_view text = scalar();
  const std::optional<double> number = json_number(text);
  if (!number || !std::isfinite(*number)) reject(fmt::format("expected a number, but found \"{:.40}\"", text));
  return *number;
}

void JsonStream::skip() {
  const char first = peek();
  if (first == '{') {
    members([&](std::string_view) { skip(); });
  } else if (first == '[') {
    items([&] { skip(); });
  } else if (first == '"') {
    string();
  } else {
    word();
  }
}

Value JsonStream::literal() {
  const std::string_view text = word();
  if (text == "true" || text == "false") return text == "true";
  if (text == "null") return {};
  Count whole = 0;
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), whole);
  if (error == std::errc() && stop == text.data() + text.size()) return whole;
  if (const std::optional<double> number = json_number(text)) return *number;
  if (text.front() >= '0' && text.front() <= '9' && parse_count(text)) return text;  // Such as 4M.
  if (at_ == end_ && depth_ > 0) reject("the JSON is cut short inside a value");
  reject(fmt::format("{:.40} is not a number, true, false or null; text needs double quotes", text));
}

Value JsonStream::any_value() {
  if (++values_ > limits::values) reject(fmt::format("holds more than the limit of {} values", limits::values));
  const char first = peek();
  if (first == '"') return string();
  if (first == '[') {
    Value::Array array;
    items([&] { array.push_back(any_value()); });
    return array;
  }
  if (first != '{') return literal();
  Value::Object object;
  members([&](std::string_view name) {
    object.emplace_back(name, Value());
    object.back().second = any_value();
  });
  if (const std::string* twice = conflicting_key(object)) {
    reject(fmt::format("the object that ends here gives \"{:.60}\" two different values", *twice));
  }
  return object;
}

Value JsonStream::value() {
  values_ = 0;
  return any_value();
}

void JsonStream::finish() {
  if (peek() != '\0' || at_ != end_) expected("the end of the file");
}

const std::string* conflicting_key(const Value::Object& members) {
  std::vector<const Value::Member*> sorted;
  sorted.reserve(members.size());
  for (const Value::Member& member : members) sorted.push_back(&member);
  std::sort(sorted.begin(), sorted.end(), [](auto* a, auto* b) { return a->first < b->first; });
  const auto twice = std::adjacent_find(
      sorted.begin(), sorted.end(), [](auto* a, auto* b) { return a->first == b->first && a->second != b->second; });
  return twice == sorted.end() ? nullptr : &(*twice)->first;
}

}  // namespace tutti
