#pragma once

#include <array>
#include <string_view>

#include "predict/predict.hpp"

namespace tutti {

enum class ComputeKind : std::uint8_t {
  gemm,
  grouped_gemm,  ///< Of experts.
  attention,     ///< Fused. Without flash, attention is GEMMs and elementwise kernels.
  elementwise,
  measured,  ///< An imported trace's kernels, which have times and no shapes.
  overlap    ///< What all of them lose to traffic beside them.
};
inline constexpr std::array<std::string_view, 6> compute_kind_names{"gemm",        "grouped_gemm", "attention",
                                                                    "elementwise", "measured",     "overlap"};

/// Seconds, by ComputeKind.
using ComputeSplit = std::array<double, compute_kind_names.size()>;

/// The parts of `TimeSplit::compute_s`, as the mean over the stages. It is apart from `predict`, so that a search does
/// not pay for it.
ComputeSplit compute_by_kind(const Workload& workload, const CostModel& costs, const Prediction& prediction);

}  // namespace tutti
