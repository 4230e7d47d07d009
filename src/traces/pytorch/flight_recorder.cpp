#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/fail.hpp"
#include "io/json_reader.hpp"
#include "io/limits.hpp"
#include "logs/op_names.hpp"
#include "traces/pytorch/c10d.hpp"
#include "traces/pytorch/pickle.hpp"
#include "traces/readers.hpp"

namespace tutti::pytorch {
namespace {

class FlightReader {
 public:
  FlightReader(std::string_view source, Warnings& warnings) : warnings_(warnings) { part_.source = source; }

  void take_groups(const Value& configs, const Place& place) {
    if (!configs.is_object()) place.reject("pg_config must be an object");
    for (const auto& [name, value] : configs.as_object()) {
      const Fields config(value, place);
      std::vector<Count> members = config.counts("ranks", limits::ranks - 1);
      if (name.empty()) {  // Gloo files every group under no name.
        unnamed_members_ = std::move(members);
      } else {
        note_group(part_, name, config.text("desc"), 0, std::move(members));
      }
    }
  }

  void take_entry(const Fields& entry) {
    const std::string name = entry.text("profiling_name");
    if (name.empty()) entry.place().reject("the key \"profiling_name\" is missing");
    const std::optional<Collective> op = op_of_name(name, part_, warnings_);
    if (!op) return;
    TraceEntry call{.op = *op, .progress = progress_of(entry), .group = group_of(entry), .label = part_.keep(name)};
    const Count largest = std::numeric_limits<Count>::max();
    const Count sequence = entry.count_or(is_point_to_point(*op) ? "p2p_seq_id" : "collective_seq_id", largest,
                                          entry.count_or("seq_id", largest, unlisted));
    if (is_point_to_point(*op)) {
      take_peer(name, sequence, call, entry.place());
    } else {
      call.sequence = sequence;
    }
    if (*op != Collective::barrier) take_sizes(entry, call);
    if (const double created_ns = entry.amount_or("time_created_ns", 0); created_ns > 0)
      call.start_s = created_ns / 1e9;
    if (const double ms = entry.amount_or("duration_ms", -1); ms >= 0) call.seconds = ms / 1e3;
    if (name == "gloo:all_reduce") {
      warnings_.add("Gloo's flight recorder lists a reduce-scatter as an all-reduce, and so does this result");
    }
    part_.entries.push_back(call);
  }

  RankTrace finish() {
    if (!unnamed_members_.empty()) {
      part_.least_world = std::ranges::max(unnamed_members_) + 1;
      if (part_.groups.size() == 1 && part_.groups[0].members.empty()) part_.groups[0].members = unnamed_members_;
    }
    return std::move(part_);
  }

 private:
  static TraceEntry::Progress progress_of(const Fields& entry) {
    const std::string state = entry.text("state");
    if (state == "started") return TraceEntry::Progress::started;
    const bool waiting = state == "scheduled" && entry.text("retired") != "true";
    return waiting ? TraceEntry::Progress::queued : TraceEntry::Progress::finished;
  }

  std::uint32_t group_of(const Fields& entry) {
    const Value* group = entry.find("process_group");
    if (group == nullptr || !group->is_array() || group->as_array().size() != 2)
      return part_.group(entry.text("pg_id"));
    return note_group(part_, group->as_array()[0].to_text(), group->as_array()[1].to_text(), 0, {});
  }

  /// The names are "nccl:send 0->1" and "nccl:recv 1<-0". The calls of a batch share their sequence number.
  void take_peer(std::string_view name, Count sequence, TraceEntry& call, const Place& place) {
    const std::string_view peer = text_after(name, call.op == Collective::send ? "->" : "<-");
    if (!peer.empty()) {
      call.peer = place.count(peer, "the peer", limits::ranks);
      call.peer_is = TraceEntry::Peer::position;
    }
    if (!part_.entries.empty() && sequence != unlisted && sequence == last_transfer_) {
      TraceEntry& before = part_.entries.back();
      before.batch_continues = is_point_to_point(before.op) && before.group == call.group;
    }
    last_transfer_ = sequence;
  }

  static void take_sizes(const Fields& entry, TraceEntry& call) {
    const Value::Array& types = entry.items(entry.items("input_dtypes").empty() ? "output_dtypes" : "input_dtypes");
    const std::optional<DType> dtype = types.empty() ? std::nullopt : find_foreign_dtype(types[0].to_text());
    if (!dtype) return;  // Early versions record no types, so the bytes are unknown.
    call.dtype = *dtype;
    if (!entry.items("input_sizes").empty()) call.in_elems = elems_of_shapes(*entry.find("input_sizes"), entry.place());
    if (!entry.items("output_sizes").empty())
      call.out_elems = elems_of_shapes(*entry.find("output_sizes"), entry.place());
  }

  Warnings& warnings_;
  RankTrace part_;
  std::vector<Count> unnamed_members_;
  Count last_transfer_ = unlisted;
};

void read_pickled_dump(Input& input, FlightReader& reader) {
  const Value dump = parse_pickle(input.bytes(), input.source(), "frames");
  Place place{input.source(), 0, "entry"};
  const Fields fields(dump, place);
  if (fields.find("entries") == nullptr)
    fail("{}: is a pickle, but no flight-recorder dump: it has no entries", input.source());
  if (const Value* groups = fields.find("pg_config")) reader.take_groups(*groups, place);
  for (const Value& entry : fields.items("entries")) {
    ++place.number;
    reader.take_entry({entry, place});
  }
}

void read_json_dump(Input& input, FlightReader& reader) {
  const auto take_groups = [&](const Value& groups, const Place& place) { reader.take_groups(groups, place); };
  const auto take_entry = [&](const Value& entry, const Place& place) { reader.take_entry({entry, place}); };
  read_json(input, [&](const JsonNode& root) {
    root.members([&](const JsonNode& member) {
      if (member.key() == "pg_config") member.whole(take_groups);
      if (member.key() == "entries") member.items([&](const JsonNode& entry) { entry.whole(take_entry); });
    });
  });
}

/// One all-to-all, by its members' positions.
using MemberEntries = std::vector<std::pair<RankTrace*, TraceEntry*>>;

bool is_uneven_and_whole(const MemberEntries& calls) {
  Count surplus = 0;
  bool is_even = true;
  for (const auto& [part, call] : calls) {
    if (call == nullptr || std::max(call->in_elems, call->out_elems) > limits::call_bytes / std::ssize(calls))
      return false;
    if (std::min(call->in_elems, call->out_elems) < 0) return false;
    surplus += call->in_elems - call->out_elems;
    is_even = is_even && call->in_elems == calls[0].second->in_elems && call->out_elems == call->in_elems;
  }
  return surplus == 0 && !is_even;
}

/// Each rank in turn sends in proportion to what the others have still to receive, so that all totals come out exactly.
void split_by_totals(const MemberEntries& calls) {
  std::vector<Count> room;
  for (const auto& [part, call] : calls) room.push_back(call->out_elems);
  std::vector<ListedSplits> splits(calls.size());
  for (std::size_t from = 0; from < calls.size(); ++from) {
    Count unsent = calls[from].second->in_elems;
    Count all_room = std::accumulate(room.begin(), room.end(), Count{0});
    for (std::size_t to = 0; to < calls.size(); ++to) {
      const double share = static_cast<double>(room[to]) / static_cast<double>(std::max<Count>(all_room, 1));
      all_room -= room[to];
      const Count sent = std::clamp<Count>(std::llround(share * static_cast<double>(unsent)),
                                           std::max<Count>(0, unsent - all_room), std::min(unsent, room[to]));
      splits[from].send.push_back(sent);
      splits[to].recv.push_back(sent);
      unsent -= sent;
      room[to] -= sent;
    }
  }
  for (std::size_t i = 0; i < calls.size(); ++i)
    calls[i].first->set_splits(*calls[i].second, std::move(splits[i].send), std::move(splits[i].recv));
}

}  // namespace
}  // namespace tutti::pytorch

namespace tutti {

Parts read_flight_recorder(Input& input, const ImportOptions& /*options*/, Warnings& warnings) {
  pytorch::FlightReader reader(input.source(), warnings);
  if (is_pickle(input.head())) {
    pytorch::read_pickled_dump(input, reader);
  } else {
    pytorch::read_json_dump(input, reader);
  }
  return one_part(reader.finish());
}

void split_uneven_all_to_alls(Trace& trace, Warnings& warnings) {
  std::map<std::tuple<std::string_view, std::size_t, Count>, pytorch::MemberEntries> all_to_alls;
  for (RankTrace& part : trace.parts) {
    for (TraceEntry& call : part.entries) {
      if (call.op != Collective::all_to_all || call.sequence == unlisted) continue;
      const RankList& members = part.groups[call.group].members;
      const auto position = std::ranges::find(members, part.rank);
      if (position == members.end() || members.size() > trace.parts.size()) continue;
      pytorch::MemberEntries& calls = all_to_alls[{part.groups[call.group].id, members.size(), call.sequence}];
      calls.resize(members.size());
      calls[position - members.begin()] = {&part, &call};
    }
  }
  Count listed = 0;
  for (const auto& [identity, calls] : all_to_alls) {
    if (!pytorch::is_uneven_and_whole(calls)) continue;
    listed += 2 * std::ssize(calls) * std::ssize(calls);
    if (listed > limits::listed_members) return;
    pytorch::split_by_totals(calls);
    warnings.add(fmt::format(
        "{}: a dump has no splits, so an uneven all-to-all is split in proportion to the ranks' totals", trace.source));
  }
}

}  // namespace tutti
