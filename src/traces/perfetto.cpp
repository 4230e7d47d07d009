#include "traces/perfetto.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <ostream>
#include <utility>

#include "io/files.hpp"
#include "io/json.hpp"

namespace tutti {
namespace {

class PerfettoWriter {
 public:
  explicit PerfettoWriter(std::ostream& out) : out_(out) {}

  /// Events must come in the order of their starts.
  void write(const TimelineEvent& event) {
    // Whole nanoseconds, so that rounding cannot make neighbours overlap.
    const Count start_ns = std::llround(event.start_s * 1e9);
    const Count end_ns = std::max<Count>(start_ns, std::llround(event.end_s * 1e9));
    const int track = free_track(event, start_ns, end_ns);
    item(fmt::format(R"({{"ph":"X","pid":{},"tid":{},"name":{},"ts":{:.3f},"dur":{:.3f}{}}})", event.rank, track,
                     quoted(event.label), static_cast<double>(start_ns) / 1e3,
                     static_cast<double>(end_ns - start_ns) / 1e3,
                     event.bytes > 0 ? fmt::format(R"(,"args":{{"bytes":{}}})", event.bytes) : ""));
  }

 private:
  struct Track {
    int id = 0;
    Count busy_until_ns = 0;
  };

  void item(const std::string& json) { out_ << (std::exchange(first_, false) ? "\n" : ",\n") << json; }

  const std::string& quoted(std::string_view text) {
    std::string& json = quoted_[text];
    if (json.empty()) json = to_json(text);
    return json;
  }

  void name(std::string_view what, Count rank, int track, std::string_view text) {
    item(fmt::format(R"({{"ph":"M","pid":{},"tid":{},"name":"{}_name","args":{{"name":{}}}}})", rank, track, what,
                     to_json(text)));
  }

  int free_track(const TimelineEvent& event, Count start_ns, Count end_ns) {
    if (!tracks_.contains(event.rank)) name("process", event.rank, 0, fmt::format("rank {}", event.rank));
    std::vector<Track>& tracks = tracks_[event.rank][event.stream];
    auto track = std::ranges::find_if(tracks, [&](const Track& known) { return known.busy_until_ns <= start_ns; });
    if (track == tracks.end()) {
      track = tracks.insert(track, {.id = ++track_count_});
      name("thread", event.rank, track->id, event.stream);
    }
    track->busy_until_ns = end_ns;
    return track->id;
  }

  std::ostream& out_;
  std::map<Count, std::map<std::string_view, std::vector<Track>>> tracks_;
  std::map<std::string_view, std::string> quoted_;
  int track_count_ = 0;
  bool first_ = true;
};

}  // namespace

void write_perfetto(std::span<const TimelineEvent> events, std::ostream& out) {
  std::vector<TimelineEvent> sorted(events.begin(), events.end());
  std::ranges::stable_sort(sorted, {}, &TimelineEvent::start_s);
  out << R"({"displayTimeUnit":"ms","otherData":{"format":"tutti-timeline","version":1},"traceEvents":[)";
  PerfettoWriter writer(out);
  for (const TimelineEvent& event : sorted) writer.write(event);
  out << "\n]}\n";
}

void write_perfetto(std::span<const TimelineEvent> events, const std::string& path) {
  write_atomically(path, [&](std::ostream& out) { write_perfetto(events, out); });
}

}  // namespace tutti
