#pragma once

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <string>
#include <vector>

#include "base/text.hpp"
#include "frameworks/framework.hpp"
#include "inputs/job_source.hpp"
#include "io/files.hpp"
#include "support/jobs.hpp"
#include "workload/check.hpp"
#include "workload/host_order.hpp"

// A recording is a folder of tests/data/recordings: flags.txt describes a real run, and ops.csv lists what it sent.

namespace tutti {

/// The options of a command line without quotes. The paths of --model and --from start from `folder`, if one is given.
inline Options options_of_flags(std::string_view flags, const std::string& folder = {}) {
  Options options;
  const std::vector<std::string_view> words = split_words(flags);
  for (std::size_t i = 0; i < words.size(); ++i) {
    const std::string name = words[i] == "--from" ? "from_file" : replace_all(words[i].substr(2), "-", "_");
    if (i + 1 == words.size() || words[i + 1].starts_with("--")) {
      const bool off = name.starts_with("no_");
      options.add(off ? name.substr(3) : name, off ? "false" : "true");
    } else {
      const bool is_path = !folder.empty() && (name == "model" || name == "from_file");
      options.add(name, fmt::format("{}{}", is_path ? folder + "/" : "", words[++i]));
    }
  }
  return options;
}

/// A rank's calls as ops.csv has them, without the rank and the purpose: "step,all_reduce,0 1,,fp32,64,64".
inline std::vector<std::string> recorded_form(const Workload& workload, Count rank, Phase phase) {
  std::vector<std::string> calls;
  CallCursor cursor(workload, workload.program_of(rank).block_of(phase));
  while (const Op* op = cursor.next()) {
    const auto* comm = std::get_if<Comm>(&op->action);
    std::vector<std::string> members;
    for (const Count member : members_of(workload.groups[comm->group], rank)) members.push_back(std::to_string(member));
    const RankCall call = call_of_rank(workload, *comm, rank);
    calls.push_back(fmt::format("{},{},{},{},{},{},{}", name_of(phase), name_of(comm->op), join(members, " "),
                                call.peer_rank < 0 ? "" : std::to_string(call.peer_rank), name_of(comm->dtype),
                                call.in_elems, call.out_elems));
  }
  return calls;
}

/// The names of the recordings that start with `prefix`, sorted.
inline std::vector<std::string> recordings_named(std::string_view prefix) {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator("data/recordings")) {
    std::string name = entry.path().filename().string();
    if (entry.is_directory() && name.starts_with(prefix)) names.push_back(std::move(name));
  }
  std::ranges::sort(names);
  return names;
}

inline Job recorded_job(const std::string& name, const std::string& more_flags = {}) {
  const std::string folder = "data/recordings/" + name;
  Warnings warnings;
  return load_job(options_of_flags(read_text(folder + "/flags.txt") + " " + more_flags, folder), warnings);
}

/// The first call of the phase in which the workload and the recording differ, or an empty string. Of timers and
/// logging only the operation and the group count.
inline std::string difference_from_recording(const Workload& workload, const std::string& name, Phase phase) {
  const std::string text = read_text("data/recordings/" + name + "/ops.csv");
  std::vector<std::vector<std::vector<std::string_view>>> rows_of_rank(workload.ranks);
  std::vector<bool> is_recorded(workload.ranks);
  for (const std::string_view line : split(text, '\n')) {
    const std::vector<std::string_view> cells = split(line, ',');
    if (line.empty() || cells[0] == "rank") continue;
    const auto rank = std::stoul(std::string(cells[0]));
    is_recorded.at(rank) = true;
    if (cells[1] == name_of(phase)) rows_of_rank[rank].push_back(cells);
  }
  if (std::ranges::count(is_recorded, true) == 0) return "the recording is empty";
  for (Count rank = 0; rank < workload.ranks; ++rank) {
    if (!is_recorded[rank]) continue;
    const auto& rows = rows_of_rank[rank];
    const std::vector<std::string> calls = recorded_form(workload, rank, phase);
    for (std::size_t i = 0; i < std::min(rows.size(), calls.size()); ++i) {
      const std::size_t columns = rows[i].at(8).starts_with("log:") ? 3 : 7;
      const std::string real = join(std::span(rows[i]).subspan(1, columns), ",");
      if ((calls[i] + ",").starts_with(real + ",")) continue;
      return fmt::format("rank {}, call {}: recorded {}, generated {}", rank, i, real, calls[i]);
    }
    if (rows.size() != calls.size()) {
      return fmt::format("rank {}: recorded {} calls, generated {}", rank, rows.size(), calls.size());
    }
  }
  return {};
}

/// Expects each recording that starts with `prefix` to be generated call for call, by a workload that passes the check.
inline void expect_recordings_match(std::string_view prefix,
                                    std::initializer_list<Phase> phases = {Phase::init, Phase::step}) {
  const std::vector<std::string> names = recordings_named(prefix);
  ASSERT_FALSE(names.empty());
  for (const std::string& name : names) {
    SCOPED_TRACE(name);
    const Workload workload = workload_of(recorded_job(name));
    for (const Phase phase : phases) EXPECT_EQ(difference_from_recording(workload, name, phase), "");
    EXPECT_EQ(find_fault(workload), std::nullopt);
  }
}

}  // namespace tutti
