#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tutti {

/// AICB's measured times of one layer's parts, for one micro-batch on one tensor-parallel shard.
struct AiobTimes {
  struct Section {
    std::string name;
    double least_us = 0;
    double mean_us = -1;
    double most_us = 0;
  };
  std::vector<Section> sections;

  // Of the forward pass, as AICB adds them up.
  double attention_us() const;
  double mlp_us() const;
  double embedding_us() const;
};

/// Throws InputError with `source`, the line and the cause.
AiobTimes parse_aiob_times(std::string_view text, std::string_view source);

}  // namespace tutti
