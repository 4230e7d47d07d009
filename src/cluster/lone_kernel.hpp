#pragma once

#include <variant>

#include "cluster/cluster.hpp"
#include "cluster/kernel.hpp"

// Kernels as microbenchmarks time them: alone, with no host in the way. Beside those of training, there are those of
// serving engines.

namespace tutti {

/// What a GEMM multiplies, with the way in which narrow types are scaled.
enum class OperandType : std::uint8_t {
  fp32,
  bf16,
  fp16,
  fp8,        ///< With scales for tensors, or for tokens and channels.
  fp8_block,  ///< With a scale for 128 elements.
  mxfp8,
  nvfp4
};
inline constexpr std::array<std::string_view, 7> operand_type_names{"fp32",      "bf16",  "fp16", "fp8",
                                                                    "fp8_block", "mxfp8", "nvfp4"};

struct LoneMatmul {
  Matmul shape;              ///< Its `dtype` is not read.
  bool casts_input = false;  ///< The m x k operand is cast from 16 bits first.
};

struct LoneAttention {
  Attention shape;            ///< Its `dtype` is not read.
  Count kv_heads = 0;         ///< Of all sequences together.
  bool prefill = false;       ///< In a serving engine's kernel.
  bool writes_cache = false;  ///< Keys and values are copied to the cache first.
};

/// Work on each row of a matrix, bound by memory.
struct RowKernel {
  enum class Kind : std::uint8_t { add, swiglu, norm, norm_backward, compiled_norm, compiled_norm_backward };
  Kind kind = Kind::add;
  Count rows = 0;
  Count columns = 0;  ///< Of the output.
};

/// DeepEP's dispatch or combine. A token goes to at most four nodes.
struct ExpertTraffic {
  bool combine = false;
  Count gpus = 0;
  Count tokens = 0;  ///< Of each GPU.
  Count hidden = 0;
  Count top_k = 0;
};

struct LoneKernel {
  std::variant<LoneMatmul, LoneAttention, DecodeAttention, ExpertMlp, RowKernel, ExpertTraffic> work;
  OperandType type = OperandType::bf16;  ///< In place of any `dtype` of the work.
};

/// Throws InputError for a type or a library that the device cannot run.
double seconds_alone(const Cluster& cluster, const LoneKernel& kernel);

}  // namespace tutti
