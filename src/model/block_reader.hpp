#pragma once

#include <set>

#include "model/shape.hpp"

namespace tutti {

/// Turns blocks as they are written into blocks. A key that a block leaves out takes the shape option of its name.
class BlockReader {
 public:
  explicit BlockReader(const Shape& shape);

  /// Throws InputError for an unknown kind or key, and for sizes that do not go together.
  ResidualBlock read(const BlockSpec& spec);

  /// Whether a block read so far has left the key to the shape options.
  bool takes(std::string_view option) const { return taken_.contains(option); }

 private:
  template <typename Body>
  Body read_body(const BlockSpec& spec);

  const Shape& shape_;
  Options defaults_;
  std::set<std::string_view> taken_;
};

}  // namespace tutti
