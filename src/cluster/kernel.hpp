#pragma once

#include <array>
#include <string_view>
#include <variant>

#include "tutti/base/dtype.hpp"

namespace tutti {

// The shapes of device work. `kind` and `fields` name them in workload files: `visit(name, member)` is called for each
// member, which is a Count, double, bool, DType or AttentionLibrary. One that is visited with a third argument is left
// out of a file where it has that value.

/// Whose fused attention runs. `unnamed` leaves it to the framework.
enum class AttentionLibrary : std::uint8_t { unnamed, flash2, flash3, cudnn };
/// Of those after `unnamed`.
inline constexpr std::array<std::string_view, 3> attention_library_names{"flash2", "flash3", "cudnn"};

constexpr std::string_view name_of(AttentionLibrary library) {
  return attention_library_names.at(static_cast<std::size_t>(library) - 1);
}
constexpr AttentionLibrary attention_library_at(std::size_t name_index) {
  return static_cast<AttentionLibrary>(name_index + 1);
}

/// `batch` GEMMs of an m x k by a k x n matrix.
struct Matmul {
  Count m = 0;
  Count n = 0;
  Count k = 0;
  Count batch = 1;
  DType dtype = DType::bf16;
  bool accumulate = false;  ///< The result is added to an fp32 tensor, as a weight's gradient is to its buffer.
  bool grouped = false;     ///< The batch is experts, each with its own number of rows.
  bool nvfp4 = false;       ///< The operands have four bits, and `dtype` is fp8.

  double flops() const {
    return 2 * static_cast<double>(batch) * static_cast<double>(m) * static_cast<double>(n) * static_cast<double>(k);
  }

  static constexpr std::string_view kind = "matmul";
  static void fields(auto& self, auto&& visit) {
    visit("m", self.m);
    visit("n", self.n);
    visit("k", self.k);
    visit("batch", self.batch);
    visit("dtype", self.dtype);
    visit("accumulate", self.accumulate, false);
    visit("grouped", self.grouped, false);
    visit("nvfp4", self.nvfp4, false);
  }
};

/// Flash attention. Attention without it is GEMMs and elementwise kernels.
struct Attention {
  Count heads = 0;  ///< Of all sequences together.
  Count queries = 0;
  Count keys = 0;
  Count qk_dim = 0;
  Count v_dim = 0;
  double visible = 0.5;  ///< The share of query-key pairs that the mask leaves.
  bool backward = false;
  DType dtype = DType::bf16;
  AttentionLibrary library = AttentionLibrary::unnamed;

  static constexpr std::string_view kind = "attention";
  static void fields(auto& self, auto&& visit) {
    visit("heads", self.heads);
    visit("queries", self.queries);
    visit("keys", self.keys);
    visit("qk_dim", self.qk_dim);
    visit("v_dim", self.v_dim);
    visit("visible", self.visible);
    visit("backward", self.backward);
    visit("dtype", self.dtype);
    visit("library", self.library, AttentionLibrary::unnamed);
  }
};

/// Attention of one new token of each sequence to its cached keys.
struct DecodeAttention {
  Count sequences = 0;
  Count heads = 0;
  Count kv_heads = 0;
  Count keys = 0;  ///< That each new token sees.
  Count head_dim = 0;
  bool latent = false;        ///< The cache has one vector for keys and values, whose last 64 elements are rotary.
  DType dtype = DType::bf16;  ///< Of the cache.

  /// The same work as plain GEMMs.
  std::array<Matmul, 2> gemms() const {
    const Count group = kv_heads > 0 ? heads / kv_heads : 0;
    return {
        {{group, keys, head_dim, sequences * kv_heads, dtype}, {group, head_dim, keys, sequences * kv_heads, dtype}}};
  }

  static constexpr std::string_view kind = "decode_attention";
  static void fields(auto& self, auto&& visit) {
    visit("sequences", self.sequences);
    visit("heads", self.heads);
    visit("kv_heads", self.kv_heads);
    visit("keys", self.keys);
    visit("head_dim", self.head_dim);
    visit("latent", self.latent, false);
    visit("dtype", self.dtype);
  }
};

/// One GPU's forward pass through gated experts, which the tokens choose evenly, in a serving engine's fused kernels.
struct ExpertMlp {
  Count tokens = 0;
  Count hidden = 0;
  Count ffn = 0;
  Count experts = 0;
  Count top_k = 0;
  Count gpus = 1;  ///< That the experts are spread over.
  DType dtype = DType::bf16;

  /// The same work as plain GEMMs.
  std::array<Matmul, 2> gemms() const {
    if (experts == 0 || gpus == 0) return {};
    const Count rows = (tokens * top_k + experts - 1) / experts;
    const Count own = (experts + gpus - 1) / gpus;
    return {{{rows, 2 * ffn, hidden, own, dtype}, {rows, hidden, ffn, own, dtype}}};
  }

  static constexpr std::string_view kind = "expert_mlp";
  static void fields(auto& self, auto&& visit) {
    visit("tokens", self.tokens);
    visit("hidden", self.hidden);
    visit("ffn", self.ffn);
    visit("experts", self.experts);
    visit("top_k", self.top_k);
    visit("gpus", self.gpus);
    visit("dtype", self.dtype);
  }
};

/// Work bound by memory: norms, activations, casts, copies.
struct ElementwiseKernel {
  Count bytes = 0;  ///< Read and written, by all launches together.
  Count launches = 1;

  static constexpr std::string_view kind = "memory_pass";
  static void fields(auto& self, auto&& visit) {
    visit("bytes", self.bytes);
    visit("launches", self.launches);
  }
};

/// The optimizer's kernels over gradients, state and weights.
struct OptimizerKernel {
  Count bytes = 0;  ///< Read and written, by all launches together.
  Count launches = 1;

  static constexpr std::string_view kind = "optimizer_pass";
  static void fields(auto& self, auto&& visit) {
    visit("bytes", self.bytes);
    visit("launches", self.launches);
  }
};

/// `bags` sums of rows of an fp32 table, with `indices` rows in all of them together.
struct EmbeddingBag {
  Count rows = 0;
  Count width = 0;
  Count bags = 0;
  Count indices = 0;

  /// Read and written. Memory is read in sectors of 32 bytes, and so of 8 values.
  double bytes() const {
    const auto real = [](Count count) { return static_cast<double>(count); };
    const Count sectors = (width + 7) / 8;
    return real(indices) * (32 * real(sectors) + 8) + 4 * real(bags) * real(width);
  }

  static constexpr std::string_view kind = "embedding_bag";
  static void fields(auto& self, auto&& visit) {
    visit("rows", self.rows);
    visit("width", self.width);
    visit("bags", self.bags);
    visit("indices", self.indices);
  }
};

/// A framework's operations on tensors that launch nothing: views, resizing storage, DTensor's dispatch.
struct HostOperations {
  Count count = 0;

  static constexpr std::string_view kind = "host_operations";
  static void fields(auto& self, auto&& visit) { visit("count", self.count); }
};

/// Work on the host's memory that the device waits for, such as an offloaded optimizer's.
struct HostKernel {
  Count bytes = 0;  ///< Read and written.

  static constexpr std::string_view kind = "host_pass";
  static void fields(auto& self, auto&& visit) { visit("bytes", self.bytes); }
};

struct MeasuredTime {
  double seconds = 0;

  static constexpr std::string_view kind = "measured";
  static void fields(auto& self, auto&& visit) { visit("seconds", self.seconds); }
};

using Kernel = std::variant<Matmul, Attention, ElementwiseKernel, OptimizerKernel, HostOperations, HostKernel,
                            MeasuredTime, EmbeddingBag, DecodeAttention, ExpertMlp>;

inline bool is_optimizer(const Kernel& kernel) {
  return std::holds_alternative<OptimizerKernel>(kernel) || std::holds_alternative<HostKernel>(kernel);
}

}  // namespace tutti
