#include "io/json_reader.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>
#include <utility>

#include "io/json_source.hpp"
#include "io/limits.hpp"

namespace tutti {
namespace {

/// Of RapidJSON's numbers only the spelling is taken, since release 1.1.0 does not always round them correctly.
template <typename Number>
std::optional<Number> json_number(std::string_view text) {
  Number number = 0;
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || stop != text.data() + text.size()) return std::nullopt;
  return number;
}

Value json_scalar(JsonNode::Kind kind, std::string_view text, const Place& place) {
  if (kind == JsonNode::Kind::string) return text;
  if (kind == JsonNode::Kind::boolean) return text == "true";
  if (kind == JsonNode::Kind::null) return {};
  if (const auto whole = json_number<Count>(text)) return *whole;
  if (const auto number = json_number<double>(text)) return *number;
  place.reject(fmt::format("the number {:.40} is out of range", text));
}

std::string_view expected_in_json(rapidjson::ParseErrorCode code) {
  switch (code) {
    case rapidjson::kParseErrorNone:
    case rapidjson::kParseErrorDocumentRootNotSingular:
      return "the end of the file";
    case rapidjson::kParseErrorObjectMissName:
      return "a key in double quotes";
    case rapidjson::kParseErrorObjectMissColon:
      return "a colon";
    case rapidjson::kParseErrorObjectMissCommaOrCurlyBracket:
      return "a comma or }";
    case rapidjson::kParseErrorArrayMissCommaOrSquareBracket:
      return "a comma or ]";
    case rapidjson::kParseErrorStringMissQuotationMark:
      return "the end of a string";
    case rapidjson::kParseErrorStringUnicodeEscapeInvalidHex:
      return R"(four hexadecimal digits after \u)";
    case rapidjson::kParseErrorStringUnicodeSurrogateInvalid:
      return R"(the second half of a character in \u escapes)";
    case rapidjson::kParseErrorUnspecificSyntaxError:
      return "a comment after //, or between /* and */";
    default:
      return "a value";
  }
}

std::string json_syntax_error(rapidjson::ParseErrorCode code, const JsonSource& source) {
  const std::string_view expected = expected_in_json(code);
  if (source.at_end()) return fmt::format("the JSON is cut short: it ends where {} should follow", expected);
  const std::string word = fmt::format("{}{}", source.word_before(), source.word_ahead());
  if (code == rapidjson::kParseErrorNumberTooBig) return fmt::format("the number {:.40} is out of range", word);
  const bool in_word = !source.word_before().empty() && !source.word_ahead().empty();
  if (expected == "a value" ? !word.empty() : in_word && expected.starts_with("a comma")) {
    return fmt::format("{:.40} is not a number, true, false or null; text needs double quotes", word);
  }
  const char found = source.Peek();
  if (found >= ' ' && found <= '~') return fmt::format("expected {}, but found {}", expected, found);
  return fmt::format("expected {}, but found the byte {:#04x}", expected, static_cast<unsigned char>(found));
}

}  // namespace

/// Receives RapidJSON's events. Of the lists and objects that are open, the outer ones are visited, and those further
/// in are either all skipped or all built.
class JsonHandler : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, JsonHandler> {
 public:
  using Kind = JsonNode::Kind;

  JsonHandler(const JsonSource& source, const JsonNode::Visit& visit) : source_(source) {
    visited_.reserve(limits::nesting + 1);  // So that a visitor does not move while it runs.
    visited_.push_back({visit});
  }

  // NOLINTBEGIN(readability-identifier-naming): RapidJSON's names.
  bool Null() { return scalar(Kind::null, "null"); }
  bool Bool(bool value) { return scalar(Kind::boolean, value ? "true" : "false"); }
  /// For a number of any type.
  bool Default() { return skipped_ > 0 || scalar(Kind::number, source_.token()); }
  bool String(const char* text, unsigned size, bool /*copy*/) { return scalar(Kind::string, {text, size}); }
  bool Key(const char* text, unsigned size, bool /*copy*/) {
    if (skipped_ > 0) return true;
    if (size > key_bytes_.size()) key_bytes_.resize(size);
    key_ = {static_cast<const char*>(std::memcpy(key_bytes_.data(), text, size)), size};
    return true;
  }
  bool StartObject() { return open(Kind::object); }
  bool StartArray() { return open(Kind::list); }
  bool EndObject(unsigned /*members*/) { return close(); }
  bool EndArray(unsigned /*items*/) { return close(); }
  // NOLINTEND(readability-identifier-naming)

  void enter(JsonNode::Visit visit, std::function<void()> end, Kind kind) {
    visited_.push_back({std::move(visit), std::move(end), kind == Kind::object});
  }

  void build(std::function<void(Value, const Place&)> take, Kind kind) {
    take_ = std::move(take);
    start_ = source_.place();
    values_ = 1;
    built_.push_back({.is_object = kind == Kind::object});
  }

 private:
  struct Visited {
    JsonNode::Visit visit;
    std::function<void()> end;
    bool is_object = false;
  };
  struct Built {
    std::string key;  ///< Its own, in the object that holds it.
    bool is_object = false;
    Value::Array items;
    Value::Object members;
  };

  void visit(Kind kind, std::string_view text) {
    const Visited& parent = visited_.back();
    parent.visit(JsonNode(*this, kind, parent.is_object ? key_ : std::string_view(), text, source_.place()));
  }

  bool scalar(Kind kind, std::string_view text) {
    if (skipped_ > 0) return true;
    if (built_.empty()) {
      visit(kind, text);
    } else {
      add(key_, json_scalar(kind, text, source_.place()));
    }
    return true;
  }

  // The limit also bounds RapidJSON's recursion.
  bool open(Kind kind) {
    if (std::ssize(visited_) + std::ssize(built_) + skipped_ > limits::nesting)
      source_.place().reject(fmt::format("nested deeper than the limit of {}", limits::nesting));
    if (skipped_ > 0) {
      ++skipped_;
    } else if (!built_.empty()) {
      built_.push_back({.key = std::string(key_), .is_object = kind == Kind::object});
    } else {
      const std::size_t depth = visited_.size();
      visit(kind, {});
      if (visited_.size() == depth && built_.empty()) skipped_ = 1;
    }
    return true;
  }

  bool close() {
    if (skipped_ > 0) {
      --skipped_;
    } else if (!built_.empty()) {
      close_built();
    } else {
      if (visited_.back().end) visited_.back().end();
      visited_.pop_back();
    }
    return true;
  }

  void close_built() {
    Built last = std::move(built_.back());
    built_.pop_back();
    if (const std::string* twice = conflicting_key(last.members))
      source_.place().reject(fmt::format("the object that ends here gives \"{:.60}\" two different values", *twice));
    Value value = last.is_object ? Value(std::move(last.members)) : Value(std::move(last.items));
    if (built_.empty()) return take_(std::move(value), start_);
    add(last.key, std::move(value));
  }

  void add(std::string_view key, Value value) {
    if (++values_ > limits::values)
      source_.place().reject(fmt::format("holds more than the limit of {} values", limits::values));
    Built& parent = built_.back();
    if (!parent.is_object) return parent.items.push_back(std::move(value));
    parent.members.emplace_back(key, std::move(value));
  }

  const JsonSource& source_;
  std::string key_bytes_;
  std::string_view key_;  ///< The last one read.
  std::vector<Visited> visited_;
  int skipped_ = 0;
  std::vector<Built> built_;
  std::function<void(Value, const Place&)> take_;
  Place start_;
  Count values_ = 0;
};

double JsonNode::number() const {
  const std::optional<double> number = json_number<double>(text_);
  if (!number || !std::isfinite(*number)) place_.reject(fmt::format("expected a number, but found \"{:.40}\"", text_));
  return *number;
}

void JsonNode::members(Visit visit, std::function<void()> end) const {
  if (!is_object()) place_.reject(fmt::format("expected an object, but found {:.40}", is_list() ? "a list" : text_));
  handler_->enter(std::move(visit), std::move(end), kind_);
}

void JsonNode::items(Visit visit, std::function<void()> end) const {
  if (!is_list()) place_.reject(fmt::format("expected a list, but found {:.40}", is_object() ? "an object" : text_));
  handler_->enter(std::move(visit), std::move(end), kind_);
}

void JsonNode::whole(std::function<void(Value, const Place&)> take) const {
  if (is_list() || is_object()) return handler_->build(std::move(take), kind_);
  take(json_scalar(kind_, text_, place_), place_);
}

void JsonNode::keep_in(Value::Object& object) const {
  object.emplace_back(key_, Value());
  whole([&object](Value value, const Place& /*place*/) { object.back().second = std::move(value); });
}

Place read_json(Input& input, const JsonNode::Visit& visit) {
  constexpr unsigned flags =
      unsigned{rapidjson::kParseCommentsFlag} | rapidjson::kParseTrailingCommasFlag | rapidjson::kParseNanAndInfFlag;
  JsonSource source(input);
  JsonHandler handler(source, visit);
  const rapidjson::ParseResult result = rapidjson::Reader().Parse<flags>(source, handler);
  // RapidJSON takes a zero byte for the end.
  if (result.IsError() || !source.at_end()) source.place().reject(json_syntax_error(result.Code(), source));
  return source.place();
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
