#pragma once

#include <cstring>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace tutti {

/// Small exchanges of host memory among all ranks, apart from the traffic that is measured. Every rank makes the same
/// calls in the same order, and each holds the host. Results are indexed by rank.
class Control {
 public:
  virtual ~Control() = default;

  /// Lengths may differ. Only the ranks that may report get them: see Transport::may_report.
  virtual std::vector<std::string> gather(std::string_view bytes) = 0;
  /// Rank 0's bytes.
  virtual std::string broadcast(std::string_view bytes) = 0;

  void barrier();
  double max(double value);
  double sum(double value);
  /// Throws TransportError on every rank, naming `what` and the ranks in the minority, unless all give the same text.
  void agree(std::string_view what, std::string_view text);

  template <typename Item>
  std::vector<std::vector<Item>> gather_items(const std::vector<Item>& items) {
    static_assert(std::is_trivially_copyable_v<Item>);
    std::vector<std::vector<Item>> all;
    for (const std::string& part : gather({reinterpret_cast<const char*>(items.data()), items.size() * sizeof(Item)})) {
      std::vector<Item>& theirs = all.emplace_back(part.size() / sizeof(Item));
      if (!theirs.empty()) std::memcpy(theirs.data(), part.data(), theirs.size() * sizeof(Item));
    }
    return all;
  }

 protected:
  using Fold = std::function<void(std::string& own, std::string_view theirs)>;

 private:
  /// Gives every rank the fold of all ranks' bytes. `activity` appears in messages.
  virtual std::string all_reduce(const char* activity, std::string bytes, const Fold& fold) = 0;
  double fold_numbers(double value, double (*fold)(double, double));
};

}  // namespace tutti
