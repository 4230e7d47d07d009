#include "inputs/kernel_table.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"

namespace tutti {
namespace {

using LoneWork = decltype(LoneKernel::work);

class KernelCells {
 public:
  KernelCells(const Options& cells, std::string_view kind) : cells_(cells), kind_(kind) {}

  LoneWork matmul() const {
    const bool grouped = kind_.starts_with("grouped");
    return LoneMatmul{.shape = {.m = size("m"),
                                .n = size("n"),
                                .k = size("k"),
                                .batch = grouped ? size("experts") : batch(),
                                .accumulate = says("wgrad"),
                                .grouped = grouped},
                      .casts_input = says("cast")};
  }

  LoneWork attention() const {
    constexpr Count latent_v_dim = 128;
    const bool latent = kind_.starts_with("mla");
    const Count queries = size("seq_len");
    const Count keys = optional_size("kv_len").value_or(queries);
    const Attention shape{.heads = batch() * size("heads"),
                          .queries = queries,
                          .keys = keys,
                          .qk_dim = size("head_dim"),
                          .v_dim = latent ? latent_v_dim : size("head_dim"),
                          .visible = visible_share(queries, keys),
                          .backward = says("bwd"),
                          .library = says("fa2")   ? AttentionLibrary::flash2
                                     : says("fa3") ? AttentionLibrary::flash3
                                                   : AttentionLibrary::unnamed};
    // A latent cache is too narrow for its write to count.
    return LoneAttention{shape, batch() * kv_heads(), says("prefill"), says("prefill") && !latent};
  }

  LoneWork decode() const {
    const Count keys = size("kv_len");
    return DecodeAttention{.sequences = batch(),
                           .heads = size("heads"),
                           .kv_heads = kv_heads(),
                           .keys = window() > 0 ? std::min(window(), keys) : keys,
                           .head_dim = size("head_dim"),
                           .latent = kind_.starts_with("mla")};
  }

  LoneWork expert_mlp() const { return ExpertMlp{size("m"), size("k"), size("n"), size("experts"), top_k(), batch()}; }

  LoneWork rows() const {
    using enum RowKernel::Kind;
    const RowKernel::Kind forward = says("compiled") ? compiled_norm : norm;
    const RowKernel::Kind backward = says("compiled") ? compiled_norm_backward : norm_backward;
    return RowKernel{kind_ == "add"   ? add
                     : says("swiglu") ? swiglu
                     : says("bwd")    ? backward
                                      : forward,
                     size("m"), size("n")};
  }

  LoneWork expert_traffic() const {
    return ExpertTraffic{says("combine"), size("batch"), size("m"), size("k"), top_k()};
  }

 private:
  static constexpr Count most_size = Count{1} << 31;

  bool says(std::string_view word) const { return kind_.find(word) != std::string_view::npos; }
  std::optional<Count> optional_size(std::string_view column) const { return cells_.count(column, 1, most_size); }
  Count batch() const { return optional_size("batch").value_or(1); }
  Count window() const { return cells_.count("window", -1, most_size).value_or(0); }

  Count size(std::string_view column) const {
    if (const auto value = optional_size(column)) return *value;
    fail("{} is missing, which {} needs", column, kind_);
  }

  Count kv_heads() const {
    return cells_.count("kv_heads", 1, size("heads")).value_or(kind_ == "mla_decode" ? 1 : size("heads"));
  }

  Count top_k() const { return cells_.count("top_k", 1, size("experts")).value_or(size("top_k")); }

  /// The queries are the last of the keys, and each sees those of its window up to itself.
  double visible_share(Count queries, Count keys) const {
    if (window() < 0) return 1;
    if (queries > keys) cells_.reject("kv_len", "must be at least seq_len under a causal mask");
    const auto width = static_cast<double>(window() > 0 ? std::min(window(), keys) : keys);
    const auto pairs_up_to = [&](Count position) {
      const auto end = static_cast<double>(position);
      return end < width ? end * end / 2 : width * (end - width / 2);
    };
    return (pairs_up_to(keys) - pairs_up_to(keys - queries)) / static_cast<double>(queries) / static_cast<double>(keys);
  }

  const Options& cells_;
  std::string_view kind_;
};

struct KernelKinds {
  std::string_view names;  ///< Separated by spaces.
  LoneWork (KernelCells::*read)() const;
};

constexpr auto kernel_kinds = std::to_array<KernelKinds>({
    {"matmul wgrad_matmul cast_matmul grouped_matmul grouped_wgrad_matmul", &KernelCells::matmul},
    {"attention_fwd attention_bwd attention_fwd_fa2 attention_bwd_fa2 attention_fwd_fa3 attention_bwd_fa3 mla_fwd "
     "mla_bwd prefill_attention mla_prefill",
     &KernelCells::attention},
    {"decode_attention mla_decode", &KernelCells::decode},
    {"expert_mlp", &KernelCells::expert_mlp},
    {"add swiglu_fwd rms_norm_fwd rms_norm_bwd rms_norm_fwd_compiled rms_norm_bwd_compiled layer_norm_fwd "
     "layer_norm_bwd layer_norm_fwd_compiled layer_norm_bwd_compiled",
     &KernelCells::rows},
    {"ep_dispatch ep_combine", &KernelCells::expert_traffic},
});

}  // namespace

LoneKernel kernel_of_row(const Options& cells) {
  const auto kind = cells.text("kernel");
  if (!kind) fail("kernel is missing");
  const auto type = cells.choice("dtype", operand_type_names);
  std::vector<std::string_view> all;
  for (const auto& [names, read] : kernel_kinds) {
    for (const std::string_view name : split_words(names)) {
      if (name == *kind) {
        return {(KernelCells(cells, name).*read)(), type ? static_cast<OperandType>(*type) : OperandType::bf16};
      }
      all.push_back(name);
    }
  }
  cells.reject("kernel", fmt::format("must be one of {}", join(all, ", ")));
}

}  // namespace tutti
