#include "io/yaml.hpp"

#include <yaml-cpp/emitter.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <set>
#include <sstream>

#include "base/fail.hpp"
#include "base/interrupt.hpp"
#include "base/text.hpp"
#include "io/json.hpp"
#include "io/json_reader.hpp"
#include "io/limits.hpp"

namespace tutti {
namespace {

Value plain_yaml_scalar(const std::string& text) {
  const std::string word = lower(text);
  if (word == "true" || word == "false") return word == "true";
  Count whole = 0;
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), whole);
  if (error == std::errc() && stop == text.data() + text.size()) return whole;
  if (const auto number = parse_number(text)) return *number;
  return text;
}

/// Builds a value from the parser's events, and keeps count of what aliases copy.
class YamlBuilder : public YAML::EventHandler {
 public:
  explicit YamlBuilder(std::string_view source) : source_(source) {}

  Value take() { return std::move(document_); }

  void OnDocumentStart(const YAML::Mark& mark) override { line_ = mark.line + 1; }
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    line_ = mark.line + 1;
    add({}, anchor);
  }
  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& text) override {
    line_ = mark.line + 1;
    const bool as_text = tag != "?" || (!open_.empty() && open_.back().is_map && !open_.back().has_key);
    add({as_text ? Value(text) : plain_yaml_scalar(text), Count{sizeof(Value)} + std::ssize(text)}, anchor);
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    line_ = mark.line + 1;
    const auto found = anchored_.find(anchor);
    if (found == anchored_.end()) reject("an alias refers to the value that holds it");
    check_depth(found->second.depth);
    charge(found->second);
    add(found->second, YAML::NullAnchor);
  }
  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open(mark, anchor, false);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open(mark, anchor, true);
  }
  void OnSequenceEnd() override { close(std::move(open_.back().items)); }
  void OnMapEnd() override {
    Open& map = open_.back();
    if (const std::string* twice = conflicting_key(map.members)) {
      reject(fmt::format("the mapping that ends here gives \"{:.60}\" two different values", *twice));
    }
    merge(map.items, map.members);
    close(std::move(map.members));
  }

 private:
  struct Built {
    Value value;
    Count bytes = sizeof(Value);
    int depth = 0;
  };
  struct Open {
    YAML::anchor_t anchor = YAML::NullAnchor;
    bool is_map = false;
    bool has_key = false;
    std::string key;
    Value::Array items;  ///< Of a mapping: what its << keys name.
    Value::Object members;
    Count bytes = sizeof(Value);
    int depth = 0;
  };

  [[noreturn]] void reject(std::string_view cause) const { fail("{}: line {}: {}", source_, line_, cause); }

  void check_depth(int further) const {
    if (std::ssize(open_) + further > limits::nesting) {
      reject(fmt::format("nested deeper than the limit of {}", limits::nesting));
    }
  }

  void charge(const Built& copied) {
    copied_bytes_ += copied.bytes;
    if (copied_bytes_ > limits::aliased_bytes) {
      reject(fmt::format("aliases expand to more than the limit of {} MiB", limits::aliased_bytes / mib));
    }
  }

  void merge(const Value::Array& defaults, Value::Object& members) const {
    if (defaults.empty()) return;
    std::set<std::string> present;
    for (const Value::Member& member : members) present.insert(member.first);
    for (const Value& mapping : defaults) {
      if (!mapping.is_object()) reject("<< must name a mapping or a list of mappings");
      for (const Value::Member& member : mapping.as_object()) {
        if (present.insert(member.first).second) members.push_back(member);
      }
    }
  }

  void open(const YAML::Mark& mark, YAML::anchor_t anchor, bool is_map) {
    check_interrupt();
    line_ = mark.line + 1;
    check_depth(1);
    open_.push_back({.anchor = anchor, .is_map = is_map});
  }

  void close(Value value) {
    Built built{std::move(value), open_.back().bytes, open_.back().depth + 1};
    const YAML::anchor_t anchor = open_.back().anchor;
    open_.pop_back();
    add(std::move(built), anchor);
  }

  void add(Built built, YAML::anchor_t anchor) {
    if (anchor != YAML::NullAnchor) {
      charge(built);
      anchored_[anchor] = built;
    }
    if (open_.empty()) {
      document_ = std::move(built.value);
      return;
    }
    Open& parent = open_.back();
    parent.bytes += built.bytes;
    parent.depth = std::max(parent.depth, built.depth);
    if (parent.bytes > 4 * limits::aliased_bytes) reject("holds too many values");
    if (!parent.is_map) return parent.items.push_back(std::move(built.value));
    parent.has_key = !parent.has_key;
    if (parent.has_key) {
      if (built.depth > 0) reject("a key must be plain text");
      parent.key = built.value.to_text();
    } else if (parent.key != "<<") {
      parent.members.emplace_back(parent.key, std::move(built.value));
    } else if (built.value.is_array()) {
      for (const Value& mapping : built.value.as_array()) parent.items.push_back(mapping);
    } else {
      parent.items.push_back(std::move(built.value));
    }
  }

  std::string_view source_;
  std::vector<Open> open_;
  std::map<YAML::anchor_t, Built> anchored_;
  Value document_;
  Count copied_bytes_ = 0;
  int line_ = 1;
};

/// The first line, up to number `last`, whose indentation holds a tab.
std::optional<Count> line_with_tab_indent(std::string_view text, Count last) {
  std::optional<Count> found;
  for_each_line(text, "", [&](std::string_view line, const Place& place) {
    const std::size_t indent = line.find_first_not_of(" \t");
    const bool has_content = indent != std::string_view::npos && line[indent] != '#';
    if (!found && place.number <= last && has_content && contains(line.substr(0, indent), "\t")) found = place.number;
  });
  return found;
}

/// Whether some reader, of YAML 1.1 too, would take the bare word for something other than text.
bool needs_yaml_quotes(const std::string& text) {
  return text.empty() || parse_bool(text) || !plain_yaml_scalar(text).is_string() ||
         std::string_view("0123456789.+-=").find(text.front()) != std::string_view::npos;
}

/// YAML 1.1, which PyYAML reads, takes 1e-05 for text unless it has a point.
std::string yaml_number(const Value& number) {
  std::string text = number.to_text();
  if (number.is_integer() || text.find('.') != std::string::npos) return text;
  if (text.ends_with("inf") || text.ends_with("nan")) return text.insert(text.size() - 3, ".");
  return text.insert(std::min(text.find('e'), text.size()), ".0");
}

void emit_yaml(YAML::Emitter& out, const Value& value) {
  if (value.is_object()) {
    if (value.as_object().empty()) out << YAML::Flow;
    out << YAML::BeginMap;
    for (const auto& [key, member] : value.as_object()) {
      out << YAML::Key << key << YAML::Value;
      emit_yaml(out, member);
    }
    out << YAML::EndMap;
  } else if (value.is_array()) {
    if (std::ranges::all_of(value.as_array(), &Value::is_number)) out << YAML::Flow;
    out << YAML::BeginSeq;
    for (const Value& item : value.as_array()) emit_yaml(out, item);
    out << YAML::EndSeq;
  } else if (value.is_null()) {
    out << YAML::Null;
  } else {
    if (value.is_string() && needs_yaml_quotes(value.as_string())) out << YAML::DoubleQuoted;
    out << (value.is_number() ? yaml_number(value) : value.to_text());
  }
}

}  // namespace

Value parse_yaml(std::string_view text, std::string_view source) {
  if (std::ssize(text) > limits::yaml_bytes) {
    fail("{}: holds more than {} MiB, the limit for YAML", source, limits::yaml_bytes / mib);
  }
  std::istringstream in{std::string(text)};
  try {
    YAML::Parser parser(in);
    YamlBuilder builder(source);
    parser.HandleNextDocument(builder);
    Value document = builder.take();
    if (parser.HandleNextDocument(builder) && !builder.take().is_null()) {
      fail("{}: holds several YAML documents, but one is needed", source);
    }
    return document;
  } catch (const YAML::Exception& error) {
    const Count line = std::max(error.mark.line, 0) + 1;
    if (const auto tabbed = line_with_tab_indent(text, line))
      fail("{}: line {}: is indented with a tab, which YAML forbids; indent with spaces", source, *tabbed);
    fail("{}: line {}: not valid YAML: {}", source, line, error.msg);
  }
}

std::string to_yaml(const Value& value) {
  YAML::Emitter out;
  emit_yaml(out, value);
  return std::string(out.c_str()) + '\n';
}

Value parse_document(std::string_view text, std::string_view source) {
  const std::string_view content = trim(text);
  if (content.empty()) fail("{}: the file is empty", source);
  // YAML's flow style also begins with a brace, but leaves its keys bare.
  const std::string_view inside = trim(content.substr(1));
  const bool bare_key = !inside.empty() && inside.front() >= 'a' && inside.front() <= 'z';
  const bool is_json = (content.front() == '{' && !bare_key) || content.front() == '[' || content.front() == '/';
  return is_json ? parse_json(text, source) : parse_yaml(text, source);
}

}  // namespace tutti
