#include "base/drafts.hpp"

#include <unistd.h>

#include <array>
#include <csignal>

namespace tutti {
namespace {

// A handler can reach nothing but a global, and can take no lock.
std::array<std::atomic<const std::vector<std::string>*>, 64> marked_drafts;

void remove_drafts_and_end(int number) {
  remove_drafts();
  std::signal(number, SIG_DFL);
  std::raise(number);
}

}  // namespace

Drafts::Drafts(std::vector<std::string> paths) : paths_(std::move(paths)) {
  for (auto& slot : marked_drafts) {
    const std::vector<std::string>* free = nullptr;
    if (!slot.compare_exchange_strong(free, &paths_)) continue;
    slot_ = &slot;
    break;
  }
}

Drafts::~Drafts() {
  if (slot_ != nullptr) *slot_ = nullptr;
}

// The inner scopes first, whose files may be in the folders of the outer.
void remove_drafts() {
  for (auto slot = marked_drafts.rbegin(); slot != marked_drafts.rend(); ++slot) {
    const std::vector<std::string>* paths = *slot;
    if (paths == nullptr) continue;
    for (const std::string& path : *paths) {
      if (::unlink(path.c_str()) != 0) ::rmdir(path.c_str());
    }
  }
}

void remove_drafts_on_signals() {
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    if (std::signal(number, remove_drafts_and_end) == SIG_IGN) std::signal(number, SIG_IGN);
  }
}

}  // namespace tutti
