#pragma once

#include <functional>
#include <map>
#include <vector>

#include "transport/rank_tree.hpp"
#include "transport/watchdog/links.hpp"

namespace tutti {

/// One rank's part of the store. Values go up to rank 0, and ranks keep those that pass them, so that a question goes
/// no higher than it must and no rank is asked for a key more than once by each child.
class TreeStore {
 public:
  using Send = std::function<void(int rank, Message, std::string_view payload)>;

  TreeStore(RankTree tree, Send send) : tree_(tree), send_(std::move(send)) {}

  /// Takes a `set`, `get` or `value` from a neighbour in the tree, or from this rank itself.
  void hear(int rank, Message kind, std::string_view payload);
  /// The value, if it is here.
  std::optional<std::string> take(const std::string& key);

 private:
  struct Entry {
    std::optional<std::string> value;
    std::vector<int> waiting;
  };

  RankTree tree_;
  Send send_;
  std::map<std::string, Entry> entries_;
};

}  // namespace tutti
