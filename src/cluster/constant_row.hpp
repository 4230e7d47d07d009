#pragma once

#include <string_view>

namespace tutti {

/// One number of a section of `Constants`, as its table defines it.
template <typename Section>
struct ConstantRow {
  std::string_view name;
  double Section::* member;
  double prior;
  double least;
  double most;
  std::string_view meaning;
  std::string_view source;
};

/// A constant's value wherever `scope` applies: a device, a family of devices, a network, or everywhere if empty.
struct ScopedValue {
  std::string_view scope;
  std::string_view key;
  double value = 0;
};

}  // namespace tutti
