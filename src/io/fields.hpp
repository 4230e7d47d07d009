#pragma once

#include <vector>

#include "io/place.hpp"
#include "tutti/base/value.hpp"

namespace tutti {

/// The members of one record of a file. A null member counts as absent, and a bad one is refused with its place.
class Fields {
 public:
  Fields(const Value& record, Place place) : record_(record), place_(place) {}

  const Place& place() const { return place_; }
  const Value* find(std::string_view key) const;

  /// Empty if absent.
  std::string text(std::string_view key) const;
  /// From 0 to `most`.
  Count count(std::string_view key, Count most) const;
  /// `otherwise` if absent or negative, as tools write what they do not know.
  Count count_or(std::string_view key, Count most, Count otherwise) const;
  double amount_or(std::string_view key, double otherwise) const;
  /// Empty if absent.
  const Value::Array& items(std::string_view key) const;
  std::vector<Count> counts(std::string_view key, Count most) const;

 private:
  const Value& record_;
  Place place_;
};

/// The numbers of a list, or of text such as "[0, 1]". Text that was shortened with "..." gives those before the gap.
std::vector<Count> counts_in(const Value& list, std::string_view what, Count most, const Place& place);

}  // namespace tutti
