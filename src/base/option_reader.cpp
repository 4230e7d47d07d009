#include "base/option_reader.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"

namespace tutti {
namespace {

std::string list_problems(const std::vector<std::string>& problems) {
  if (problems.size() == 1) return problems.front();
  return fmt::format("{} options are missing or bad:\n  {}", problems.size(), join(problems, "\n  "));
}

/// With the largest binary suffix that leaves a whole number.
std::string size_text(Count bytes) {
  std::string_view suffixes = " KMGT";
  for (; bytes > 0 && bytes % 1024 == 0 && suffixes.size() > 1; bytes /= 1024) suffixes.remove_prefix(1);
  return fmt::format("{}{}", bytes, trim(suffixes.substr(0, 1)));
}

std::string default_text(const OptionSpec& spec) {
  if (const auto* on = std::get_if<bool>(&spec.default_value)) return *on ? "on" : "";
  if (const auto* count = std::get_if<Count>(&spec.default_value))
    return spec.type == OptionSpec::Type::bytes ? size_text(*count) : std::to_string(*count);
  if (const auto* number = std::get_if<double>(&spec.default_value)) return fmt::format("{:g}", *number);
  const auto* word = std::get_if<std::string_view>(&spec.default_value);
  return word != nullptr ? std::string(*word) : "";
}

}  // namespace

OptionErrors::OptionErrors(std::vector<std::string> problems)
    : InputError(list_problems(problems)), problems_(std::move(problems)) {}

std::string in_one_line(const InputError& error) {
  const auto* several = dynamic_cast<const OptionErrors*>(&error);
  return several != nullptr ? join(several->problems(), "; ") : error.what();
}

template <typename Parse>
auto OptionReader::read(const OptionSpec& spec, Parse parse) {
  if (described_ != nullptr) described_->push_back(spec);
  decltype(parse()) value;
  if (!has(spec.name)) return Given<typename decltype(value)::value_type>::absent(spec.name);
  const auto stands_in = [&](std::string_view word) { return says(spec.name, word); };
  if (spec.type == OptionSpec::Type::choice || std::ranges::none_of(spec.choices, stands_in))
    attempt([&] { value = parse(); });
  return Given(std::move(value), options_.cite(spec.name));
}

Given<bool> OptionReader::toggle(OptionSpec spec) {
  spec.kind = OptionSpec::Kind::toggle;
  spec.type = OptionSpec::Type::toggle;
  return read(spec, [&] { return options_.toggle(spec.name); });
}

bool OptionReader::toggle(OptionSpec spec, bool otherwise) {
  spec.default_value = otherwise;
  return toggle(spec).value_or(otherwise);
}

Given<Count> OptionReader::count(OptionSpec spec, CountRange range) {
  spec.type = OptionSpec::Type::count;
  spec.range = range;
  return read(spec, [&] { return options_.count(spec.name, range.least, range.most); });
}

Count OptionReader::count(OptionSpec spec, CountRange range, Count otherwise) {
  spec.default_value = otherwise;
  return count(spec, range).value_or(otherwise);
}

Given<std::vector<Count>> OptionReader::counts(OptionSpec spec, CountRange range) {
  spec.type = OptionSpec::Type::counts;
  spec.range = range;
  return read(spec, [&] { return std::optional(options_.counts(spec.name, range.least, range.most)); });
}

Given<Count> OptionReader::bytes(OptionSpec spec, CountRange range) {
  spec.type = OptionSpec::Type::bytes;
  spec.range = range;
  return read(spec, [&] {
    const std::optional<Count> bytes = options_.bytes(spec.name);
    if (bytes < range.least) options_.reject(spec.name, "must be at least " + size_text(range.least));
    if (bytes > range.most) options_.reject(spec.name, "must be at most " + size_text(range.most));
    return bytes;
  });
}

Count OptionReader::bytes(OptionSpec spec, CountRange range, Count otherwise) {
  spec.default_value = otherwise;
  return bytes(spec, range).value_or(otherwise);
}

Given<double> OptionReader::number(OptionSpec spec, NumberRange range) {
  spec.type = OptionSpec::Type::number;
  spec.range = range;
  return read(spec, [&] { return options_.number(spec.name, range.least, range.most, range.takes_suffix); });
}

double OptionReader::number(OptionSpec spec, NumberRange range, double otherwise) {
  spec.default_value = otherwise;
  return number(spec, range).value_or(otherwise);
}

Given<DType> OptionReader::dtype(OptionSpec spec) {
  spec.type = OptionSpec::Type::dtype;
  return read(spec, [&] { return options_.dtype(spec.name); });
}

DType OptionReader::dtype(OptionSpec spec, DType otherwise) {
  spec.default_value = name_of(otherwise);
  return dtype(spec).value_or(otherwise);
}

Given<std::string> OptionReader::text(OptionSpec spec) {
  return read(spec, [&] { return std::optional(std::string(*options_.text(spec.name))); });
}

std::string OptionReader::text(OptionSpec spec, std::string_view otherwise) {
  spec.default_value = otherwise;
  return text(spec).value_or(std::string(otherwise));
}

Given<std::string> OptionReader::path(OptionSpec spec) {
  spec.type = OptionSpec::Type::path;
  return text(spec);
}

std::vector<std::string> OptionReader::texts(OptionSpec spec) {
  if (spec.kind != OptionSpec::Kind::positionals) spec.kind = OptionSpec::Kind::repeated;
  if (described_ != nullptr) described_->push_back(spec);
  return options_.all(spec.name);
}

std::vector<std::string> OptionReader::paths(OptionSpec spec) {
  spec.type = OptionSpec::Type::path;
  return texts(spec);
}

std::optional<std::size_t> OptionReader::choice_index(OptionSpec spec, std::span<const std::string_view> names) {
  spec.type = OptionSpec::Type::choice;
  spec.choices = names;
  return read(spec, [&] { return options_.choice(spec.name, names); });
}

void OptionReader::check(std::span<const OptionSpec> specs) {
  using Type = OptionSpec::Type;
  for (const OptionSpec& spec : specs) {
    if (!has(spec.name)) continue;
    if (spec.type == Type::toggle) toggle(spec);
    if (spec.type == Type::count) count(spec, std::get<CountRange>(spec.range));
    if (spec.type == Type::counts) counts(spec, std::get<CountRange>(spec.range));
    if (spec.type == Type::bytes) bytes(spec, std::get<CountRange>(spec.range));
    if (spec.type == Type::number) number(spec, std::get<NumberRange>(spec.range));
    if (spec.type == Type::dtype) dtype(spec);
    if (spec.type == Type::choice) choice_index(spec, spec.choices);
  }
}

bool OptionReader::says(std::string_view name, std::string_view word) const {
  const auto value = options_.text(name);
  return value && lower(trim(*value)) == word;
}

void OptionReader::refuse(std::string_view name, std::string_view rule) {
  note(fmt::format("{}: {}", options_.cite(name), rule));
}

void OptionReader::refuse_any(std::initializer_list<std::string_view> names, std::string_view rule) {
  for (const std::string_view name : names) {
    if (has(name)) refuse(name, rule);
  }
}

void OptionReader::refuse_group(std::span<const OptionSpec> specs, std::string_view rule) {
  for (const OptionSpec& spec : specs) refuse_any({spec.name}, rule);
}

void OptionReader::require(std::string_view name, std::string_view advice) {
  if (!has(name)) note(fmt::format("{} is missing: {}", flag_of(name), advice));
}

void OptionReader::note(std::string problem) {
  if (std::ranges::count(problems_, problem) == 0) problems_.push_back(std::move(problem));
}

bool OptionReader::attempt(const std::function<void()>& step) {
  try {
    step();
    return true;
  } catch (const OptionErrors& errors) {
    for (const std::string& problem : errors.problems()) note(problem);
  } catch (const InputError& error) {
    note(error.what());
  }
  return false;
}

void OptionReader::finish() const {
  if (has_problems()) throw OptionErrors(problems_);
}

std::string help_of(const OptionSpec& spec) {
  const std::string otherwise = default_text(spec);
  return otherwise.empty() ? std::string(spec.help) : fmt::format("{} (default: {})", spec.help, otherwise);
}

}  // namespace tutti
