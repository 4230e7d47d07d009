#include "reduce/agreement.hpp"

#include <fmt/core.h>

#include "base/text.hpp"

namespace tutti {
namespace {

constexpr std::int64_t no_rank = std::numeric_limits<std::int64_t>::max();

std::string text_from_rank(ReducePipeline& pipeline, std::int64_t root, std::string text) {
  const Count size = pipeline.least({pipeline.rank() == root ? static_cast<Count>(text.size()) : no_rank})[0];
  text.resize(size);
  const ReducePlan plan = ReducePlan::broadcast({{"text", DType::uint8, {size}}}, static_cast<int>(root));
  const std::array data{TensorData{text.data()}};
  for (const ReduceBucket& bucket : PlanLayout::of(plan).buckets) pipeline.run(PlanLayout::of(plan), bucket, data);
  return text;
}

std::string first_difference(std::string_view own, std::string_view of_rank_0, int rank) {
  const std::vector<std::string_view> ours = split(own, '\0');
  const std::vector<std::string_view> theirs = split(of_rank_0, '\0');
  const auto [our, their] = std::ranges::mismatch(ours, theirs);
  return fmt::format("the ranks disagree: rank {} has {} where rank 0 has {}", rank,
                     our == ours.end() ? "nothing" : *our, their == theirs.end() ? "nothing" : *their);
}

}  // namespace

// The least of the complements is the complement of the greatest, so one ballot shows whether all fingerprints match.
std::optional<std::string> find_disagreement(ReducePipeline& pipeline, const PlanLayout& layout) {
  const auto [least, complement, refuser] = pipeline.least({layout.fingerprint, ~layout.fingerprint, no_rank});
  if (refuser != no_rank)
    return fmt::format("rank {} could not take part: {}", refuser, text_from_rank(pipeline, refuser, {}));
  if (least == ~complement) return std::nullopt;
  const std::string reference = text_from_rank(pipeline, 0, layout.description);
  const std::int64_t first = pipeline.least({reference == layout.description ? no_rank : pipeline.rank()})[0];
  return text_from_rank(pipeline, first, first_difference(layout.description, reference, pipeline.rank()));
}

void announce_refusal(ReducePipeline& pipeline, const std::string& reason) {
  text_from_rank(pipeline, pipeline.least({0, 0, pipeline.rank()})[2], reason);
}

}  // namespace tutti
