#include "transport/tree_control.hpp"

#include <ranges>

#include "transport/watchdog/wire.hpp"

namespace tutti {
namespace {

// The length travels first, and then the bytes.
class ChannelMessenger final : public Messenger {
 public:
  explicit ChannelMessenger(std::unique_ptr<Channel> channel) : channel_(std::move(channel)) {}

  void send(int rank, std::string_view bytes) override {
    Count length = std::ssize(bytes);
    transfer({true, rank, 0, &length, sizeof length});
    transfer({true, rank, 1, const_cast<char*>(bytes.data()), length});
  }

  std::string receive(int rank) override {
    Count length = 0;
    transfer({false, rank, 0, &length, sizeof length});
    std::string bytes(length, '\0');
    transfer({false, rank, 1, bytes.data(), length});
    return bytes;
  }

 private:
  void transfer(const Transfer& one) {
    if (one.bytes > 0) channel_->exchange({&one, 1});
  }

  std::unique_ptr<Channel> channel_;
};

}  // namespace

TreeControl::TreeControl(Messenger& messenger, RankTree tree, int deputy, const Watcher& watcher)
    : messenger_(messenger),
      tree_(tree),
      children_(tree.children()),
      deputy_(deputy),
      watcher_(watcher),
      log_(watcher.recorder.add_group({.key = "control"}, "control", true)) {}

std::vector<std::string> TreeControl::gather(std::string_view bytes) {
  log_.note_collective({.op = Collective::gather});
  return watcher_.wait(&log_, "a gather", [&] {
    std::string all = pass_up(to_wire(bytes), [](std::string& own, std::string_view theirs) { own += theirs; });
    if (deputy_ != 0 && tree_.rank == 0) messenger_.send(deputy_, all);
    if (deputy_ != 0 && tree_.rank == deputy_) all = messenger_.receive(0);
    std::vector<std::string> parts(tree_.rank == 0 || tree_.rank == deputy_ ? tree_.size : 0);
    WireReader in(all);
    for (std::string& part : parts) in(part);
    return parts;
  });
}

std::string TreeControl::broadcast(std::string_view bytes) {
  log_.note_collective({.op = Collective::broadcast});
  return watcher_.wait(&log_, "a broadcast", [&] { return pass_down(std::string(bytes)); });
}

std::string TreeControl::all_reduce(const char* activity, std::string bytes, const Fold& fold) {
  log_.note_collective({.op = Collective::barrier});
  return watcher_.wait(&log_, activity, [&] { return pass_down(pass_up(std::move(bytes), fold)); });
}

// Gives the fold of this rank's subtree, in the order of the ranks.
std::string TreeControl::pass_up(std::string bytes, const Fold& fold) {
  for (const int child : children_) fold(bytes, messenger_.receive(child));
  if (tree_.rank != 0) messenger_.send(tree_.parent(), bytes);
  return bytes;
}

// The largest subtrees first, since they have the furthest to go.
std::string TreeControl::pass_down(std::string bytes) {
  if (tree_.rank != 0) bytes = messenger_.receive(tree_.parent());
  for (const int child : std::views::reverse(children_)) messenger_.send(child, bytes);
  return bytes;
}

std::unique_ptr<Messenger> messenger_over(std::unique_ptr<Channel> channel) {
  return std::make_unique<ChannelMessenger>(std::move(channel));
}

}  // namespace tutti
