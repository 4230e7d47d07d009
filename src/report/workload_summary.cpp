#include <fmt/core.h>

#include <ostream>

#include "base/interrupt.hpp"
#include "base/units.hpp"
#include "report/job_text.hpp"
#include "report/table.hpp"
#include "report/workload_report.hpp"
#include "workload/totals.hpp"

namespace tutti {
namespace {

Value phase_summary(const Workload& workload, Count rank, Phase phase) {
  Value::Array rows;
  for (const PurposeTotal& total : totals_by_purpose(workload, rank, phase)) {
    const Group& group = workload.groups[total.group];
    rows.push_back(Value::object({{"op", name_of(total.op)},
                                  {"group", group.name},
                                  {"group_size", group.size},
                                  {"purpose", total.purpose},
                                  {"calls", total.calls},
                                  {"bytes", exact_bytes(total.bytes)},
                                  {"least_bytes", total.least_bytes},
                                  {"most_bytes", total.most_bytes}}));
  }
  return rows;
}

std::string totals_of_rows(const Value& rows) {
  Count calls = 0;
  double bytes = 0;
  for (const Value& row : rows.as_array()) {
    calls += row.at("calls").as_count();
    bytes += row.at("bytes").as_number();
  }
  return fmt::format("{} calls, {}", with_commas(calls), human_bytes(bytes));
}

std::string shortened(const std::string& text, std::size_t most) {
  return text.size() <= most ? text : text.substr(0, most - 3) + "...";
}

void print_summary_rows(const Value& rows, std::ostream& out) {
  constexpr std::size_t group_width = 12;
  constexpr std::size_t purpose_width = 32;
  Table table({"operation", "group", "ranks", "purpose", "calls", "largest", "total"});
  for (const Value& row : rows.as_array()) {
    table.add_row({row.at("op").as_string(), shortened(row.at("group").as_string(), group_width),
                   with_commas(row.at("group_size").as_count()),
                   shortened(row.at("purpose").as_string(), purpose_width), with_commas(row.at("calls").as_count()),
                   human_bytes(row.at("most_bytes").as_number()), human_bytes(row.at("bytes").as_number())});
  }
  table.print(out);
}

}  // namespace

Value exact_bytes(double bytes) { return bytes < 0x1p62 ? Value(static_cast<Count>(bytes)) : Value(bytes); }

Value workload_summary(const Workload& workload, std::span<const RankRange> ranks) {
  Value::Array shown;
  for (const RankRange& range : ranks) {
    for (Count rank = range.first; rank <= range.last; ++rank) {
      check_interrupt();
      shown.push_back(Value::object({{"rank", rank},
                                     {"program", workload.program_axis().position(rank)},
                                     {"layers", workload.program_of(rank).layers},
                                     {"init", phase_summary(workload, rank, Phase::init)},
                                     {"step", phase_summary(workload, rank, Phase::step)}}));
    }
  }
  return Value::object(
      {{"ranks", workload.ranks}, {"programs", workload.programs.size()}, {"summary", std::move(shown)}});
}

void print_workload_summary(const Value& summary, std::ostream& out) {
  for (const Value& rank : summary.at("summary").as_array()) {
    const Count layers = rank.at("layers").as_count();
    const bool staged = layers > 0 && summary.at("programs").as_count() > 1;
    out << fmt::format("\nRank {} of {}{}. Set-up: {}. Each step: {}.\n", rank.at("rank").as_count(),
                       with_commas(summary.at("ranks").as_count()),
                       staged ? fmt::format(" (stage {}, {} layers)", rank.at("program").as_count(), layers) : "",
                       totals_of_rows(rank.at("init")), totals_of_rows(rank.at("step")));
    if (!rank.at("step").as_array().empty()) print_summary_rows(rank.at("step"), out);
  }
  out << "\nA call's size is the larger of its input and its output.\n";
}

Report report_of(const CallListing& listing, const ListingStyle& style) {
  const Workload& workload = *listing.input.workload;
  Report report;
  if (style.with_data) {
    report.data = workload_summary(workload, listing.ranks);
    report.data.set("checked", listing.checked || !listing.input.job);
    if (listing.every_call) report.data.set("calls", calls_value(workload, listing.ranks));
  }
  report.views = {
      {"csv", [=](std::ostream& out) { print_calls_csv(*listing.input.workload, listing.ranks, out, style.on_rank); }},
      {"table", [listing](std::ostream& out) {
         out << input_text(listing.input);
         if (listing.checked) out << "Checked: the ranks agree, and nothing deadlocks.\n";
         if (listing.every_call) return print_calls(*listing.input.workload, listing.ranks, out);
         print_workload_summary(workload_summary(*listing.input.workload, listing.ranks), out);
       }}};
  return report;
}

}  // namespace tutti
