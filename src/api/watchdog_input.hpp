#pragma once

#include <span>

#include "base/option_reader.hpp"
#include "logs/hang.hpp"

namespace tutti::api {

/// Of several files or a folder, all that can be read, if a watchdog wrote in one and none lists calls. Otherwise none.
/// The file of the rank that never arrived may hold anything, or nothing.
std::vector<std::string> watchdog_files(std::span<const std::string> paths, Warnings& warnings);

/// What the reader has read shows. Throws InputError if it has no whole message, or more ranks than `gpus`.
Hang hang_in(WatchdogReader& reader, std::string_view source, const Given<Count>& gpus, Warnings& warnings);

}  // namespace tutti::api
