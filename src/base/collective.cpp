#include "base/collective.hpp"

#include <array>
#include <string>

#include "base/text.hpp"

namespace tutti {
namespace {

// In the order of the enumeration.
constexpr std::array<std::string_view, 11> collective_names{"all_reduce", "all_gather", "reduce_scatter", "all_to_all",
                                                            "broadcast",  "reduce",     "gather",         "scatter",
                                                            "send",       "recv",       "barrier"};

}  // namespace

std::string_view name_of(Collective op) { return collective_names.at(static_cast<std::size_t>(op)); }

std::optional<Collective> find_collective(std::string_view name) {
  const std::string key = letters_only(trim(name));
  for (std::size_t i = 0; i < collective_names.size(); ++i) {
    if (key == letters_only(collective_names[i])) return static_cast<Collective>(i);
  }
  return std::nullopt;
}

double bus_factor(Collective op, Count ranks) {
  const double others = static_cast<double>(ranks - 1) / static_cast<double>(ranks);
  switch (op) {
    case Collective::all_reduce:
      return 2 * others;
    case Collective::all_gather:
    case Collective::reduce_scatter:
    case Collective::all_to_all:
    case Collective::gather:
    case Collective::scatter:
      return others;
    default:
      return 1;
  }
}

}  // namespace tutti
