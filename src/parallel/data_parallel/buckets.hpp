#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "tutti/base/dtype.hpp"

namespace tutti {

/// How tensors are packed into buckets. Caps are in the unit of the tensors' sizes, be that elements or bytes.
struct BucketRule {
  enum class Close : std::uint8_t {
    before_crossing,  ///< Before a tensor that would take the bucket above the cap.
    on_reaching,      ///< After the tensor that takes it to the cap or above.
  };

  Close close = Close::on_reaching;
  Count cap = 0;
  Count first_cap = cap;
};

/// The tensors from `begin` up to `end`, counted in the order of filling. Never empty.
struct Bucket {
  std::size_t begin = 0;
  std::size_t end = 0;
  Count size = 0;
};

inline std::vector<Bucket> fill_buckets(std::span<const Count> sizes, const BucketRule& rule) {
  std::vector<Bucket> buckets;
  Bucket open;
  const auto cap = [&] { return buckets.empty() ? rule.first_cap : rule.cap; };
  const auto close = [&] {
    if (open.end > open.begin) buckets.push_back(open);
    open = {.begin = open.end, .end = open.end};
  };
  for (const Count size : sizes) {
    if (rule.close == BucketRule::Close::before_crossing && open.size + size > cap()) close();
    ++open.end;
    open.size += size;
    if (rule.close == BucketRule::Close::on_reaching && open.size >= cap()) close();
  }
  close();
  return buckets;
}

}  // namespace tutti
