#include "transport/watchdog/tree_store.hpp"

#include "transport/watchdog/wire.hpp"

namespace tutti {

void TreeStore::hear(int rank, Message kind, std::string_view payload) {
  WireReader in(payload);
  const auto key = in.read<std::string>();
  Entry& entry = entries_[key];
  const bool is_new_question = kind == Message::get && !entry.value && entry.waiting.empty();
  if (tree_.rank != 0 && (kind == Message::set || is_new_question)) send_(tree_.parent(), kind, payload);
  if (kind == Message::get) {
    entry.waiting.push_back(rank);
  } else {
    in(entry.value.emplace());
  }
  if (!entry.value) return;
  for (const int asker : std::exchange(entry.waiting, {})) {
    if (asker != tree_.rank) send_(asker, Message::value, to_wire(key, *entry.value));
  }
}

std::optional<std::string> TreeStore::take(const std::string& key) {
  const auto found = entries_.find(key);
  if (found == entries_.end() || !found->second.value) return std::nullopt;
  const bool serves_others = tree_.rank == 0 || tree_.end() > tree_.rank + 1;
  return serves_others ? found->second.value : std::move(entries_.extract(found).mapped().value);
}

}  // namespace tutti
