#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/csv.hpp"
#include "io/limits.hpp"
#include "io/place.hpp"
#include "logs/op_names.hpp"
#include "traces/aicb/layout.hpp"
#include "traces/readers.hpp"

namespace tutti::aicb {
namespace {

constexpr std::array<std::string_view, 3> needed_columns{"comm_type", "comm_group", "msg_size"};
constexpr auto typed_columns = std::to_array<CsvColumn>({{"comm_type", CsvColumn::Kind::word},
                                                         {"comm_group", CsvColumn::Kind::word},
                                                         {"msg_size", CsvColumn::Kind::count},
                                                         {"comm_group_size", CsvColumn::Kind::count},
                                                         {"_elapsed_time", CsvColumn::Kind::number},
                                                         {"elapsed_time", CsvColumn::Kind::number},
                                                         {"algbw", CsvColumn::Kind::number},
                                                         {"busbw", CsvColumn::Kind::number}});

constexpr std::string_view in_order_rule = "the sections must cover the ranks in order, with equally many each";

struct Section {
  std::string_view text;
  int first_line = 1;
  Count first_rank = unlisted;
  Count ranks = 0;
};

/// "[rank0 ~ rank127]" or "[ pp_stage0: [rank0, rank1] ]", in whatever quotes and padding a spreadsheet gave it.
std::optional<Section> banner_in(std::string_view line, const Place& place) {
  const std::size_t start = line.find_first_not_of("\" ");
  if (start == std::string_view::npos || line[start] != '[') return {};
  const std::string text = lower(line);
  std::vector<Count> ranks;
  for (std::string_view rest = text_after(text, "rank"); !rest.empty(); rest = text_after(rest, "rank")) {
    ranks.push_back(place.count(rest.substr(0, rest.find_first_not_of("0123456789")), "a rank", limits::ranks - 1));
  }
  if (ranks.empty()) return {};
  const Count count = ranks.back() - ranks.front() + 1;
  if (count < 1 || (!contains(line, "~") && count != std::ssize(ranks))) {
    place.reject("the ranks of a section must follow one another");
  }
  return Section{.first_line = static_cast<int>(place.number) + 1, .first_rank = ranks.front(), .ranks = count};
}

std::vector<Section> sections_of(std::string_view text, std::string_view source) {
  std::vector<Section> sections;
  for_each_line(text, source, [&](std::string_view line, const Place& place) {
    std::optional<Section> section = banner_in(line, place);
    if (!section) return;
    if (!sections.empty()) {
      Section& last = sections.back();
      last.text = {last.text.begin(), line.begin()};
      if (section->ranks != last.ranks || section->first_rank != last.first_rank + last.ranks) {
        place.reject(in_order_rule);
      }
    }
    section->text = text.substr(std::min(text.size(), static_cast<std::size_t>(line.end() - text.begin()) + 1));
    sections.push_back(*section);
  });
  if (sections.empty()) sections.push_back({text});
  return sections;
}

/// From two shapes such as ((2048 1 1024) (1024 3072)).
Matmul matmul_of(std::string_view shapes, const Place& place) {
  std::vector<std::vector<Count>> sides;
  for (const std::string_view piece : split(shapes, ')')) {
    std::string spaced(piece);
    std::ranges::replace_if(spaced, [](char c) { return c == '(' || c == ','; }, ' ');
    std::vector<Count> side;
    for (const std::string_view word : split_words(spaced))
      side.push_back(place.count(word, "a dimension", Count{1} << 32));
    if (!side.empty()) sides.push_back(std::move(side));
  }
  if (sides.size() != 2)
    place.reject(fmt::format("msg_size is \"{:.40}\", but a computation needs two shapes", shapes));
  Matmul matmul{.m = 1, .n = sides[1].back(), .k = sides[0].back()};
  sides[0].pop_back();
  for (const Count rows : sides[0]) matmul.m = checked_product(place.source, {matmul.m, rows});
  return matmul;
}

class SectionReader {
 public:
  SectionReader(const Section& section, std::string_view source, std::array<Count, role_names.size()>& sizes,
                Warnings& warnings)
      : table_(parse_csv(section.text, source, typed_columns, warnings, section.first_line)),
        place_{source},
        sizes_(sizes) {
    for (const std::string_view column : needed_columns) {
      if (std::ranges::count(table_.columns, column) == 0) fail("{}: the column {} is missing", source, column);
    }
    part_.source = source;
    part_.rank = section.first_rank;
    part_.span = section.ranks;
  }

  /// The span of a part is 0 if the file does not name its ranks.
  void read(Parts& parts, Warnings& warnings) {
    std::string_view ranks;
    for (const CsvRow& row : table_.rows) {
      row_ = &row;
      place_.number = row.line;
      if (cell("ranks") != ranks && enum_cell("comm_type") != "comm_type") {
        if (!ranks.empty()) end_part(parts, warnings);
        ranks = cell("ranks");
        part_.rank = place_.count(trim(text_before(ranks, "~")), "the first of ranks", limits::ranks - 1);
        part_.span =
            place_.count(trim(text_after(ranks, "~")), "the last of ranks", limits::ranks - 1) + 1 - part_.rank;
        if (part_.span < 1 ||
            (!parts.empty() && (part_.span != parts.back().span || part_.rank != parts.back().rank + part_.span)))
          place_.reject(in_order_rule);
      }
      take_row();
    }
    end_part(parts, warnings);
  }

 private:
  void end_part(Parts& parts, Warnings& warnings) {
    // The last mark closes a step and opens none.
    if (!part_.step_starts.empty() && part_.step_starts.back() == part_.entries.size()) {
      part_.step_starts.pop_back();
    } else if (!part_.step_starts.empty()) {
      warnings.add(fmt::format("{}: line {}: no epoch_end closes step {}, so the file may be cut short", place_.source,
                               place_.number, part_.step_starts.size()));
    }
    parts.push_back(std::exchange(part_, {.source = std::string(place_.source)}));
  }

  /// Empty for None.
  std::string_view cell(std::string_view column) const {
    const auto found = std::ranges::find(table_.columns, column);
    if (found == table_.columns.end()) return {};
    const std::string_view text = row_->cells[static_cast<std::size_t>(found - table_.columns.begin())];
    return text.size() == 4 && lower(text) == "none" ? std::string_view() : text;
  }

  std::string enum_cell(std::string_view column) const {
    return lower(cell(column).substr(cell(column).find('.') + 1));
  }

  void take_row() {
    const std::string type = enum_cell("comm_type");
    if (type == "comm_type") return;  // The header again, where files were joined.
    if (type == "epoch_end") return part_.step_starts.push_back(part_.entries.size());
    if (type == "computation") return part_.add_kernel(cell("stage"), matmul_of(cell("msg_size"), place_));
    const std::optional<Collective> op = find_foreign_collective(type);
    if (!op) place_.reject(fmt::format("comm_type is \"{:.40}\", which is no operation", cell("comm_type")));
    if (!cell("count").empty() && place_.count(cell("count"), "count", limits::values) != 1) {
      place_.reject(fmt::format("count is {}, but AICB lists every call on a row of its own", cell("count")));
    }
    const bool sized = *op != Collective::barrier;
    TraceEntry call = call_of_bytes(*op, sized ? place_.count(cell("msg_size"), "msg_size", limits::call_bytes) : 0);
    call.group = group_of(*op);
    call.label = part_.keep(cell("stage"));
    for (const std::string_view column : {"_elapsed_time", "elapsed_time"}) {
      if (!cell(column).empty()) call.seconds = place_.amount(cell(column), column) / 1e3;
    }
    set_peer(call);
    part_.entries.push_back(call);
  }

  std::uint32_t group_of(Collective op) {
    const std::string name = enum_cell("comm_group");
    const auto* role = std::ranges::find(role_names, name);
    if (role == role_names.end()) {
      place_.reject(
          fmt::format("comm_group is \"{:.40}\", but must be one of {}", cell("comm_group"), join(role_names, ", ")));
    }
    if (!is_point_to_point(op) && !cell("comm_group_size").empty()) {
      const Count size = place_.count(cell("comm_group_size"), "comm_group_size", limits::ranks);
      Count& known = sizes_.at(static_cast<std::size_t>(role - role_names.begin()));
      if (known != 0 && known != size)
        place_.reject(fmt::format("{} has {} ranks here, but {} above", name, size, known));
      known = size;
    }
    return part_.group(name);
  }

  void set_peer(TraceEntry& call) const {
    if (call.op == Collective::reduce && !cell("dst").empty()) {
      call.peer_is = TraceEntry::Peer::position;
      call.peer = place_.count(cell("dst"), "dst", limits::ranks);
    } else if (is_point_to_point(call.op)) {
      const std::string direction = lower(cell("additional"));
      if (!direction.ends_with("_next") && !direction.ends_with("_prev")) {
        place_.reject(fmt::format("additional is \"{:.40}\", but must name the peer, as send_next does", direction));
      }
      call.peer_is = TraceEntry::Peer::offset;
      call.peer = direction.ends_with("_next") ? 1 : -1;
    }
  }

  CsvTable table_;
  Place place_;
  std::array<Count, role_names.size()>& sizes_;  ///< By role; 0 until a row gives it.
  const CsvRow* row_ = nullptr;
  RankTrace part_;
};

Degrees stated_degrees(const Parts& parts, const std::array<Count, role_names.size()>& sizes) {
  const auto size_of = [&](Role role) { return sizes.at(static_cast<std::size_t>(role)); };
  Degrees degrees{size_of(Role::all), size_of(Role::tp), size_of(Role::dp), size_of(Role::pp), size_of(Role::ep)};
  if (parts.back().span > 0) degrees.gpus = parts.back().rank + parts.back().span;
  if (parts.size() > 1) degrees.pp = std::ssize(parts);
  if (degrees.ep == 0 && size_of(Role::ep_dp) > 0) degrees.ep = degrees.dp / size_of(Role::ep_dp);
  if (degrees.ep == 0 && size_of(Role::ep_tp) > 0) degrees.ep = size_of(Role::ep_tp) / std::max<Count>(degrees.tp, 1);
  return degrees;
}

}  // namespace
}  // namespace tutti::aicb

namespace tutti {

Parts read_aicb(Input& input, const ImportOptions& options, Warnings& warnings) {
  const std::string text = input.text();
  const std::vector<aicb::Section> sections = aicb::sections_of(text, input.source());
  std::array<Count, aicb::role_names.size()> sizes{};
  Parts parts;
  for (const aicb::Section& section : sections)
    aicb::SectionReader(section, input.source(), sizes, warnings).read(parts, warnings);
  const aicb::Degrees degrees = aicb::stated_degrees(parts, sizes);
  if (parts.size() == 1) parts.back().span = 1;
  for (RankTrace& part : parts) aicb::place_groups(part, degrees, options);
  return parts;
}

}  // namespace tutti
