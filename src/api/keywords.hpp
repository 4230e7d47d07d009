#pragma once

#include "api/option_groups.hpp"
#include "tutti/base/value.hpp"

namespace tutti::api {

/// The options of a call from Python or include/tutti/, where `keywords` is an object as tutti.hpp describes it.
/// `objects` holds those whose values are objects. Throws OptionErrors if any is unknown or cannot be an option's
/// value, with the `problems` that the caller has found.
Options options_of_keywords(std::string_view command, const OptionGroups& groups, const Value& keywords,
                            Options objects = {}, std::span<const std::string> problems = {});

}  // namespace tutti::api
