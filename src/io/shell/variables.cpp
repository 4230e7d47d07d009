#include "io/shell/variables.hpp"

#include <utility>

namespace tutti::shell {

const Items* Variables::find(std::string_view name) const {
  const auto found = values_.find(name);
  return found == values_.end() ? nullptr : &found->second;
}

std::optional<Items> Variables::set(const std::string& name, std::optional<Items> value) {
  std::optional<Items> old;
  if (auto node = values_.extract(name)) old = std::move(node.mapped());
  if (value) values_.emplace(name, std::move(*value));
  if (!records_.empty()) records_.back().try_emplace(name, old);
  return old;
}

Variables::Values Variables::end_record() {
  Values before = std::move(records_.back());
  records_.pop_back();
  if (!records_.empty()) records_.back().insert(before.begin(), before.end());
  return before;
}

}  // namespace tutti::shell
