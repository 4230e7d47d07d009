#pragma once

#include <span>
#include <string_view>

#include "base/option_reader.hpp"
#include "base/warnings.hpp"

namespace tutti {

/// What becomes of a name that --set is given and that is not itself one of the framework's settings.
struct SettingRule {
  enum class Kind : std::uint8_t {
    renamed,  ///< Another spelling of the setting `target`.
    option,   ///< Stands for tutti's option `target`.
    ignored,  ///< Has no bearing on traffic, time or memory.
    warned,   ///< Not modelled. `target` says what it turns on.
    refused,  ///< The same, where figures without it would be far off.
  };

  std::string_view name;  ///< With a dot at its end, every name that starts so.
  Kind kind = Kind::ignored;
  std::string_view target;
  /// Values that turn nothing on, in lower case and separated by spaces. Besides them: false, none, null and 0.
  std::string_view harmless;
};

/// The first rule that covers the name, or null.
const SettingRule* find_setting_rule(std::span<const SettingRule> rules, std::string_view name);

/// Sets an option for which a setting stands. A flag wins over a file's setting, and must agree with a --set.
void set_option_for(const Options::Entry& setting, std::string_view option, std::string value, Options& options);

/// Takes out those of the settings that are there. One that is on stands for --offload parameters.
void take_cpu_offload(Options& options, std::initializer_list<std::string_view> names);

/// Notes each of the reader's options that is not among the framework's `settings`.
void check_setting_names(std::string_view framework, std::span<const OptionSpec> settings, OptionReader& in);

/// Rewrites the "set" entries by the rules. Of entries with the same name, the last counts.
void apply_setting_rules(std::span<const SettingRule> rules, Options& options, Warnings& warnings);

}  // namespace tutti
