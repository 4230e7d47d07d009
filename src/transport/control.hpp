#pragma once

#include <cstring>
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

  /// Lengths may differ. Ranks other than 0 get nothing.
  virtual std::vector<std::string> gather(std::string_view bytes) = 0;
  /// Rank 0's bytes.
  virtual std::string broadcast(std::string_view bytes) = 0;

  std::vector<std::string> all_gather(std::string_view bytes);
  void barrier();
  double max(double value);
  double sum(double value);
  /// Throws TransportError on every rank, naming `what` and the ranks in the minority, unless all give the same text.
  void agree(std::string_view what, std::string_view text);

  template <typename Item>
  std::vector<std::vector<Item>> gather_items(const std::vector<Item>& items) {
    return items_of<Item>(gather(bytes_in(items)));
  }

  template <typename Item>
  std::vector<std::vector<Item>> all_gather_items(const std::vector<Item>& items) {
    return items_of<Item>(all_gather(bytes_in(items)));
  }

 private:
  template <typename Item>
  static std::string_view bytes_in(const std::vector<Item>& items) {
    static_assert(std::is_trivially_copyable_v<Item>);
    return {reinterpret_cast<const char*>(items.data()), items.size() * sizeof(Item)};
  }

  template <typename Item>
  static std::vector<std::vector<Item>> items_of(const std::vector<std::string>& parts) {
    std::vector<std::vector<Item>> all;
    for (const std::string& part : parts) {
      std::vector<Item>& items = all.emplace_back(part.size() / sizeof(Item));
      if (!items.empty()) std::memcpy(items.data(), part.data(), items.size() * sizeof(Item));
    }
    return all;
  }
};

}  // namespace tutti
