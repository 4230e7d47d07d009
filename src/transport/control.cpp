#include "transport/control.hpp"

#include <algorithm>
#include <map>

#include "base/fail.hpp"
#include "base/units.hpp"
#include "transport/watchdog/wire.hpp"

namespace tutti {
namespace {

double fold_over_ranks(Control& control, double value, double (*fold)(double, double)) {
  const std::vector<std::string> parts = control.gather(to_wire(value));
  for (std::size_t rank = 1; rank < parts.size(); ++rank) value = fold(value, WireReader(parts[rank]).read<double>());
  return WireReader(control.broadcast(to_wire(value))).read<double>();
}

}  // namespace

void Control::barrier() {
  gather({});
  broadcast({});
}

double Control::max(double value) {
  return fold_over_ranks(*this, value, [](double a, double b) { return std::max(a, b); });
}

double Control::sum(double value) {
  return fold_over_ranks(*this, value, [](double a, double b) { return a + b; });
}

void Control::agree(std::string_view what, std::string_view text) {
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
  error = broadcast(error);
  if (!error.empty()) throw TransportError(error);
}

}  // namespace tutti
