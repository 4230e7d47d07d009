#pragma once

#include <functional>

#include "base/options.hpp"
#include "tutti/base/error.hpp"

// An option is defined by the one call that reads it, which gives its name, help, type, range and default:
//
//   ReplayOptions read_replay_options(OptionReader& in) {
//     return {.steps = in.count({"steps", "N", "Timed steps"}, {1, most_steps}, 5), ...};
//   }
//
// `read_options` runs such a function to parse, and `describe_options` runs it to list the options for the help, the
// completion and Python's stubs. So it must read each of its options whatever the others hold, and must not throw.

namespace tutti {

/// An option without a constant default. It knows how the user gave it, for rules that are checked later.
template <typename T>
class Given : public std::optional<T> {
 public:
  Given() = default;
  Given(std::optional<T> value, std::string citation)
      : std::optional<T>(std::move(value)), citation_(std::move(citation)) {}
  /// The name must have static storage.
  static Given absent(std::string_view name) {
    Given given;
    given.absent_name_ = name;
    return given;
  }

  /// As `Options::cite`.
  std::string citation() const { return absent_name_.empty() ? citation_ : flag_of(absent_name_); }
  [[noreturn]] void reject(std::string_view rule) const { throw InputError(citation() + ": " + std::string(rule)); }

 private:
  std::string_view absent_name_;  ///< Most options are absent, and their flags are spelled only on demand.
  std::string citation_;
};

/// All that is wrong with a call's options, one line for each.
class OptionErrors : public InputError {
 public:
  explicit OptionErrors(std::vector<std::string> problems);
  const std::vector<std::string>& problems() const { return problems_; }

 private:
  std::vector<std::string> problems_;
};

/// The error's message, or its problems with semicolons between them.
std::string in_one_line(const InputError& error);

/// Parses options, and notes each bad one instead of stopping at it. A bad option reads as an absent one.
class OptionReader {
 public:
  /// The options must outlive it. Each option that is read is appended to `described`, if that is not null.
  explicit OptionReader(const Options& options, std::vector<OptionSpec>* described = nullptr)
      : options_(options), described_(described) {}

  Given<bool> toggle(OptionSpec spec);
  bool toggle(OptionSpec spec, bool otherwise);
  /// One of the spec's `choices` in place of a number reads as absent: see `says`.
  Given<Count> count(OptionSpec spec, CountRange range = {});
  Count count(OptionSpec spec, CountRange range, Count otherwise);
  Given<std::vector<Count>> counts(OptionSpec spec, CountRange range = {});
  Given<Count> bytes(OptionSpec spec, CountRange range = {.least = 0});
  Count bytes(OptionSpec spec, CountRange range, Count otherwise);
  Given<double> number(OptionSpec spec, NumberRange range = {});
  double number(OptionSpec spec, NumberRange range, double otherwise);
  Given<DType> dtype(OptionSpec spec);
  DType dtype(OptionSpec spec, DType otherwise);
  Given<std::string> text(OptionSpec spec);
  std::string text(OptionSpec spec, std::string_view otherwise);
  Given<std::string> path(OptionSpec spec);
  /// Each value of an option that is repeated, or of the positional arguments.
  std::vector<std::string> texts(OptionSpec spec);
  std::vector<std::string> paths(OptionSpec spec);

  /// `names` are in the order of the enumeration, and must have static storage.
  template <typename Enum = std::size_t>
  Given<Enum> choice(OptionSpec spec, std::span<const std::string_view> names) {
    const std::optional<std::size_t> index = choice_index(spec, names);
    if (!has(spec.name)) return Given<Enum>::absent(spec.name);
    return {index ? std::optional(static_cast<Enum>(*index)) : std::nullopt, options_.cite(spec.name)};
  }
  template <typename Enum>
  Enum choice(OptionSpec spec, std::span<const std::string_view> names, Enum otherwise) {
    spec.default_value = names[static_cast<std::size_t>(otherwise)];
    return choice<Enum>(spec, names).value_or(otherwise);
  }

  /// Text with a syntax of its own. `parse` gives an empty optional for text that breaks `rule`.
  template <typename Parse, typename T = typename std::invoke_result_t<Parse, std::string_view>::value_type>
  Given<T> parsed(const OptionSpec& spec, Parse parse, std::string_view rule) {
    const Given<std::string> given = text(spec);
    std::optional<T> value = given ? parse(std::string_view(*given)) : std::nullopt;
    if (given && !value) refuse(spec.name, rule);
    return {std::move(value), given.citation()};
  }

  /// Reads each of these options only to note a bad value.
  void check(std::span<const OptionSpec> specs);

  /// Whether the option is there, good or bad.
  bool has(std::string_view name) const { return options_.has(name); }
  /// Whether its value is this word, in any letter case.
  bool says(std::string_view name, std::string_view word) const;
  const Options& options() const { return options_; }

  /// Notes "<the option> <its value>: <rule>".
  void refuse(std::string_view name, std::string_view rule);
  /// The same for each of `names` that is given.
  void refuse_any(std::initializer_list<std::string_view> names, std::string_view rule);
  void refuse_group(std::span<const OptionSpec> specs, std::string_view rule);
  /// Notes "<the flag> is missing: <advice>" if the option is absent.
  void require(std::string_view name, std::string_view advice);
  void note(std::string problem);
  /// Runs a step that may throw InputError, such as opening a file that an option names. Notes that, and gives false.
  bool attempt(const std::function<void()>& step);

  bool has_problems() const { return !problems_.empty(); }
  /// Throws OptionErrors if anything was noted.
  void finish() const;

 private:
  template <typename Parse>
  auto read(const OptionSpec& spec, Parse parse);
  std::optional<std::size_t> choice_index(OptionSpec spec, std::span<const std::string_view> names);

  const Options& options_;
  std::vector<OptionSpec>* described_;
  std::vector<std::string> problems_;
};

/// What `read` makes of the options. Throws OptionErrors.
template <typename Read>
auto read_options(const Options& options, Read read) {
  OptionReader in(options);
  auto parsed = read(in);
  in.finish();
  return parsed;
}

/// The options that `read` defines, in its order.
template <typename Read>
std::vector<OptionSpec> describe_options(Read read) {
  const Options none;
  std::vector<OptionSpec> specs;
  OptionReader in(none, &specs);
  read(in);
  return specs;
}

/// The same, made once.
template <auto Read>
std::span<const OptionSpec> specs_of() {
  static const std::vector<OptionSpec> specs = describe_options(Read);
  return specs;
}

/// The spec's help, with its default.
std::string help_of(const OptionSpec& spec);

}  // namespace tutti
