#pragma once

#include <iosfwd>
#include <span>
#include <string>

#include "predict/predict.hpp"

namespace tutti {

/// A timeline in the JSON that ui.perfetto.dev and chrome://tracing open: a process for each rank, and a track for
/// each of its streams. Events of one stream that overlap, which those viewers would drop, get further tracks.
void write_perfetto(std::span<const TimelineEvent> events, std::ostream& out);

/// The same to a file, replaced atomically.
void write_perfetto(std::span<const TimelineEvent> events, const std::string& path);

}  // namespace tutti
