#pragma once

#include "transport/rank_tree.hpp"
#include "transport/watcher.hpp"

namespace tutti {

/// Control along the tree of ranks, so that no rank exchanges more than a few messages for each level of it.
class TreeControl final : public Control {
 public:
  /// `deputy` gets what is gathered, as rank 0 does.
  TreeControl(Messenger& messenger, RankTree tree, int deputy, const Watcher& watcher);

  std::vector<std::string> gather(std::string_view bytes) override;
  std::string broadcast(std::string_view bytes) override;

 private:
  std::string all_reduce(const char* activity, std::string bytes, const Fold& fold) override;

  std::string pass_up(std::string bytes, const Fold& fold);
  std::string pass_down(std::string bytes);

  Messenger& messenger_;
  RankTree tree_;
  std::vector<int> children_;
  int deputy_;
  Watcher watcher_;
  GroupLog& log_;
};

/// Messages as a library's own sends and receives, in a group of all ranks.
std::unique_ptr<Messenger> messenger_over(std::unique_ptr<Channel> channel);

}  // namespace tutti
