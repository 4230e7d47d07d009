#include <cctype>
#include <map>
#include <tuple>

#include "base/digest.hpp"
#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "base/warnings.hpp"
#include "numeric/element.hpp"
#include "reduce/layout.hpp"

namespace tutti {
namespace {

std::shared_ptr<PlanLayout> layout_of_tensors(std::vector<TensorSpec> tensors) {
  auto layout = std::make_shared<PlanLayout>();
  for (const TensorSpec& tensor : tensors) {
    Count elements = 1;
    for (const Count extent : tensor.shape) {
      if (extent < 0) fail("{}: an extent of {} is negative", tensor.name, extent);
      elements = checked_product(tensor.name, {elements, extent});
    }
    layout->elements.push_back(elements);
  }
  layout->tensors = std::move(tensors);
  return layout;
}

void check_wire(std::optional<DType> wire) {
  if (wire && !is_gradient_type(*wire)) fail("wire type {}: must be fp32, bf16 or fp16", name_of(*wire));
}

// As "layer_1" does in "layer_10".
bool ends_inside_number(std::string_view name, std::size_t found, std::string_view substring) {
  const auto is_digit = [](char letter) { return std::isdigit(static_cast<unsigned char>(letter)) != 0; };
  const std::size_t end = found + substring.size();
  return !substring.empty() && is_digit(substring.back()) && end < name.size() && is_digit(name[end]);
}

std::size_t group_of_tensor(std::string_view name, std::span<const TensorGroup> groups, Warnings& warnings) {
  for (std::size_t group = 0; group + 1 < groups.size(); ++group) {
    std::string_view doubtful;
    for (const std::string& substring : groups[group].substrings) {
      const std::size_t found = name.find(substring);
      if (found == std::string_view::npos) continue;
      if (!ends_inside_number(name, found, substring)) return group;
      doubtful = substring;
    }
    if (groups[group].matches && groups[group].matches(name)) return group;
    if (doubtful.empty()) continue;
    warnings.add(fmt::format("group {}: \"{}\" also matches names in which more digits follow it", group, doubtful));
    return group;
  }
  return groups.size() - 1;
}

void fill_buckets(PlanLayout& layout, const ReduceOptions& options) {
  const std::vector<TensorGroup> groups = options.groups.empty() ? std::vector<TensorGroup>(1) : options.groups;
  Warnings warnings;
  std::vector<bool> used(groups.size());
  std::map<std::pair<std::size_t, DType>, std::size_t> open;
  for (std::size_t index = 0; index < layout.tensors.size(); ++index) {
    const TensorSpec& tensor = layout.tensors[index];
    const std::size_t group = group_of_tensor(tensor.name, groups, warnings);
    used[group] = true;
    if (layout.elements[index] == 0) continue;
    const DType wire = groups[group].wire.value_or(options.wire.value_or(tensor.dtype));
    const auto [entry, is_first] = open.try_emplace({group, tensor.dtype});
    if (is_first || (options.bucket_bytes > 0 && layout.buckets[entry->second].elements() + layout.elements[index] >
                                                     options.bucket_bytes / bytes_of(wire))) {
      entry->second = layout.buckets.size();
      layout.buckets.push_back({.dtype = tensor.dtype, .wire = wire});
    }
    ReduceBucket& bucket = layout.buckets[entry->second];
    bucket.tensors.push_back(index);
    bucket.starts.push_back(bucket.elements() + layout.elements[index]);
  }
  std::ranges::sort(layout.buckets, {}, [](const ReduceBucket& bucket) { return bucket.tensors.back(); });
  for (std::size_t group = 0; group < options.groups.size(); ++group) {
    const std::string words = join(groups[group].substrings, ", ");
    if (!used[group])
      warnings.add(fmt::format("group {}{} has no tensors", group, words.empty() ? "" : " (" + words + ")"));
  }
  layout.warnings = warnings.messages();
}

std::string tensor_phrase(const TensorSpec& tensor, Count elements) {
  if (elements == 0) return tensor.name + " missing or empty";
  return fmt::format("{} as {}[{}]", tensor.name, name_of(tensor.dtype), join_counts(tensor.shape, ", "));
}

// Tensors come before buckets, so that the first difference between two ranks is the cause and not an effect.
void describe_layout(PlanLayout& layout) {
  const auto add = [&layout](const std::string& phrase) { layout.description.append(phrase).push_back('\0'); };
  if (layout.root) add(fmt::format("a broadcast from rank {}", *layout.root));
  if (!layout.root) add(std::string(layout.average ? "an average" : "a sum") + (layout.presum ? " with presum" : ""));
  for (std::size_t index = 0; index < layout.tensors.size(); ++index)
    add(tensor_phrase(layout.tensors[index], layout.elements[index]));
  add("no more tensors");
  for (std::size_t number = 0; number < layout.buckets.size(); ++number) {
    for (const std::size_t index : layout.buckets[number].tensors) {
      add(fmt::format("{} in bucket {}, sent as {}", layout.tensors[index].name, number,
                      name_of(layout.buckets[number].wire)));
    }
  }
  layout.fingerprint = fingerprint_of(layout.description);
}

}  // namespace

std::int64_t fingerprint_of(std::string_view text) { return static_cast<std::int64_t>(digest_of(text)); }

ReducePlan::ReducePlan(std::vector<TensorSpec> tensors, const ReduceOptions& options) {
  const std::shared_ptr<PlanLayout> layout = layout_of_tensors(std::move(tensors));
  for (std::size_t index = 0; index < layout->tensors.size(); ++index) {
    const TensorSpec& tensor = layout->tensors[index];
    if (layout->elements[index] > 0 && !is_gradient_type(tensor.dtype))
      fail("{} is {}: a gradient must be fp32, bf16 or fp16", tensor.name, name_of(tensor.dtype));
  }
  check_wire(options.wire);
  for (const TensorGroup& group : options.groups) check_wire(group.wire);
  if (options.bucket_bytes < 0) fail("bucket_bytes {}: must not be negative", options.bucket_bytes);
  fill_buckets(*layout, options);
  layout->average = options.average;
  layout->presum = options.presum;
  layout->rounds_to_fp16 = std::ranges::any_of(layout->buckets, [](const ReduceBucket& bucket) {
    return bucket.wire == DType::fp16 || bucket.dtype == DType::fp16;
  });
  describe_layout(*layout);
  layout_ = layout;
}

ReducePlan ReducePlan::broadcast(std::vector<TensorSpec> tensors, int root) {
  if (root < 0) fail("root {}: must not be negative", root);
  const std::shared_ptr<PlanLayout> layout = layout_of_tensors(std::move(tensors));
  fill_buckets(*layout, {});
  layout->root = root;
  describe_layout(*layout);
  return ReducePlan(layout);
}

const std::vector<std::string>& ReducePlan::warnings() const { return layout_->warnings; }

}  // namespace tutti
