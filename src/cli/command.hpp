#pragma once

#include <functional>
#include <iosfwd>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/options.hpp"
#include "base/warnings.hpp"
#include "tutti/base/value.hpp"

namespace tutti {

struct Report;

/// What a command may use besides its options.
struct Invocation {
  std::vector<std::string> arguments;  ///< The whole command line, for starting more ranks. Empty in a library call.
  std::string_view format = "json";    ///< The one that will be printed, as `Command::formats` spells it.
  Warnings warnings;                   ///< Shown when the command ends, however it ends.
  std::function<void(std::string_view)> progress = [](std::string_view) {};  ///< One line, replacing the last.
  /// Prints a report as the output options say, for a command that is about to fail and has results so far.
  std::function<void(const Report&)> print_early = [](const Report&) {};
};

/// A command's result in each form that it has.
struct Report {
  struct View {
    std::string_view format;  ///< As --format names it. "table" is the default.
    std::function<void(std::ostream&)> write;
  };

  Value data;  ///< What a library call returns, and what --format json prints unless a view does.
  std::vector<View> views;
  Value page = Value::object();  ///< What --html draws beside the members of `data`, or in their place.
  int status = 0;                ///< 1 if a run or a check failed.
  bool silent = false;           ///< Another process prints the result and the warnings.
  bool exported = false;         ///< The command has itself written --output, and the report goes to standard output.
};

struct OptionGroup {
  std::string_view title;
  std::span<const OptionSpec> options;
};

struct Command {
  std::string_view name;
  std::string_view summary;
  std::string_view example;
  std::vector<OptionGroup> groups;                                ///< Every command also takes `output_options()`.
  std::vector<std::string_view> formats{"table", "json", "csv"};  ///< With "html" if it takes --html.
  Report (*run)(const Options&, Invocation&) = nullptr;
  std::vector<Command> subcommands;
};

/// In the order of the help.
std::vector<Command> all_commands();

/// The choices of --format.
std::vector<std::string_view> printed_formats(const Command& command);

/// --format, --output and, where the command draws a page, --html.
std::span<const OptionSpec> output_options(const Command& command);

/// Runs the command, sends its report where the output options say and its warnings to `errors`, and gives the exit
/// status.
int run_and_print(const Command& command, const Options& options, Invocation& invocation, std::ostream& out,
                  std::ostream& errors);

}  // namespace tutti
