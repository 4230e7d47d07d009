#include "transport/control.hpp"

#include <algorithm>
#include <map>

#include "base/fail.hpp"
#include "base/units.hpp"
#include "transport/watchdog/wire.hpp"

namespace tutti {

double Control::fold_numbers(double value, double (*fold)(double, double)) {
  const auto fold_bytes = [fold](std::string& own, std::string_view theirs) {
    own = to_wire(fold(WireReader(own).read<double>(), WireReader(theirs).read<double>()));
  };
  return WireReader(all_reduce("a reduction", to_wire(value), fold_bytes)).read<double>();
}

void Control::barrier() {
  all_reduce("a barrier", {}, [](std::string&, std::string_view) {});
}

double Control::max(double value) {
  return fold_numbers(value, [](double a, double b) { return std::max(a, b); });
}

double Control::sum(double value) {
  return fold_numbers(value, [](double a, double b) { return a + b; });
}

void Control::agree(std::string_view what, std::string_view text) {
  const auto empty_unless_equal = [](std::string& own, std::string_view theirs) {
    if (own != theirs) own.clear();
  };
  if (!all_reduce("a comparison", to_wire(std::hash<std::string_view>()(text)), empty_unless_equal).empty()) return;
  const std::vector<std::string> texts = gather(text);
  std::map<std::string_view, int> votes;
  for (const std::string& each : texts) ++votes[each];
  std::string error;
  if (votes.size() > 1) {
    const auto usual = std::ranges::max_element(texts, {}, [&](const std::string& each) { return votes[each]; });
    std::vector<int> odd;
    for (int rank = 0; rank < std::ssize(texts); ++rank) {
      if (texts[rank] != *usual) odd.push_back(rank);
    }
    error = fmt::format(
        "the ranks disagree on {}: {} against the rest; rank {} has \"{:.200}\" and rank {} has \"{:.200}\"", what,
        name_ranks(odd), odd.front(), texts[odd.front()], usual - texts.begin(), *usual);
  }
  throw TransportError(broadcast(error));
}

}  // namespace tutti
