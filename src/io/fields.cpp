#include "io/fields.hpp"

#include <fmt/core.h>

#include "base/text.hpp"

namespace tutti {

const Value* Fields::find(std::string_view key) const {
  const Value* found = record_.find(key);
  return found == nullptr || found->is_null() ? nullptr : found;
}

std::string Fields::text(std::string_view key) const {
  const Value* found = find(key);
  return found == nullptr ? std::string() : std::string(trim(found->to_text()));
}

Count Fields::count(std::string_view key, Count most) const {
  const Value* found = find(key);
  if (found == nullptr) place_.reject(fmt::format("the key \"{}\" is missing", key));
  if (found->is_integer() && found->as_count() >= 0 && found->as_count() <= most) return found->as_count();
  return place_.count(found->to_text(), key, most);
}

Count Fields::count_or(std::string_view key, Count most, Count otherwise) const {
  const Value* found = find(key);
  return found == nullptr || (found->is_number() && found->as_number() < 0) ? otherwise : count(key, most);
}

double Fields::amount_or(std::string_view key, double otherwise) const {
  const Value* found = find(key);
  return found == nullptr ? otherwise : place_.amount(found->to_text(), key);
}

const Value::Array& Fields::items(std::string_view key) const {
  static const Value::Array none;
  const Value* found = find(key);
  if (found != nullptr && !found->is_array()) place_.reject(fmt::format("{} must be a list", key));
  return found == nullptr ? none : found->as_array();
}

std::vector<Count> Fields::counts(std::string_view key, Count most) const {
  const Value* found = find(key);
  return found == nullptr ? std::vector<Count>() : counts_in(*found, key, most, place_);
}

std::vector<Count> counts_in(const Value& list, std::string_view what, Count most, const Place& place) {
  std::vector<Count> counts;
  if (list.is_array()) {
    for (const Value& item : list.as_array()) counts.push_back(place.count(item.to_text(), what, most));
    return counts;
  }
  const std::string text = list.to_text();
  if (!text.empty() && !text.starts_with('['))
    place.reject(fmt::format("{} is \"{:.40}\", but must be a list", what, text));
  for (const std::string_view item : split(text_before(text_before(text_after(text, "["), "]"), ".."), ',')) {
    if (!trim(item).empty()) counts.push_back(place.count(trim(item), what, most));
  }
  return counts;
}

}  // namespace tutti
