#include "measure/kernel_runner.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>

#include "base/numbers.hpp"
#include "base/warnings.hpp"
#include "measure/calls.hpp"

namespace tutti {
namespace {

// Batches and elementwise kernels go through the scratch space in pieces of this size, which is far beyond any cache.
constexpr Count scratch_piece_bytes = 256 * mib;
constexpr Count operand_alignment = 256;

std::vector<Matmul> matmuls_of(const Kernel& kernel) {
  if (const auto* matmul = std::get_if<Matmul>(&kernel)) return {*matmul};
  if (const auto* decode = std::get_if<DecodeAttention>(&kernel)) return {decode->gemms()[0], decode->gemms()[1]};
  if (const auto* experts = std::get_if<ExpertMlp>(&kernel)) return {experts->gemms()[0], experts->gemms()[1]};
  const auto* attention = std::get_if<Attention>(&kernel);
  if (attention == nullptr) return {};
  const auto keys = static_cast<Count>(std::ceil(static_cast<double>(attention->keys) * attention->visible));
  const auto matmul = [&](Count m, Count n, Count k) { return Matmul{m, n, k, attention->heads, attention->dtype}; };
  const Count queries = attention->queries;
  const Matmul scores = matmul(queries, keys, attention->qk_dim);
  if (!attention->backward) return {scores, matmul(queries, attention->v_dim, keys)};
  // The scores again, then the gradients of values, weights, queries and keys.
  return {scores, matmul(keys, attention->v_dim, queries), matmul(queries, keys, attention->v_dim),
          matmul(queries, attention->qk_dim, keys), matmul(keys, attention->qk_dim, queries)};
}

ElementwiseKernel elementwise_of(const Kernel& kernel) {
  if (const auto* elementwise = std::get_if<ElementwiseKernel>(&kernel)) return *elementwise;
  if (const auto* elementwise = std::get_if<OptimizerKernel>(&kernel))
    return {elementwise->bytes, elementwise->launches};
  return {.launches = 0};
}

Count matrix_bytes(const Matmul& shape, Count rows, Count columns) {
  return checked_product("a matrix's size", {shape.batch, rows, columns, bytes_of(shape.dtype)});
}

Count left_operand_bytes(const Matmul& shape) {
  return round_up(matrix_bytes(shape, shape.m, shape.k), operand_alignment);
}

Count batch_in_piece(Matmul shape) {
  const Count batch = std::exchange(shape.batch, 1);
  const Count bytes = matrix_bytes(shape, shape.m + shape.n, shape.k) + matrix_bytes(shape, shape.m, shape.n);
  return std::min(batch, std::max<Count>(1, scratch_piece_bytes / std::max<Count>(bytes, 1)));
}

// A GPU multiplies zeros at a higher clock than real data. These bytes are small normal numbers of either sign in every
// floating-point type.
void fill_with_noise(Device& device, const Buffer& buffer) {
  std::mt19937_64 random(1);
  std::vector<std::uint64_t> words(ceil_div(std::min(buffer.bytes(), mib), sizeof(std::uint64_t)));
  for (std::uint64_t& word : words) word = (random() & 0x81bf'81bf'81bf'81bf) | 0x3800'3800'3800'3800;
  for (Count done = 0; done < buffer.bytes(); done += mib) {
    device.upload(buffer.data() + done, words.data(), std::min(mib, buffer.bytes() - done));
  }
}

}  // namespace

std::byte* KernelRunner::Ring::next(Count bytes) {
  if (offset + bytes > memory.bytes()) offset = 0;
  return memory.data() + std::exchange(offset, offset + round_up(bytes, operand_alignment));
}

KernelRunner::KernelRunner(Device& device, std::span<const Kernel> kernels, Count tensor_bytes)
    : device_(device), tables_(device, kernels, substitutions_) {
  Footprint most{.in_bytes = 1, .out_bytes = 1};
  for (const Kernel& kernel : kernels) {
    for (Matmul shape : matmuls_of(kernel)) {
      const DType wanted = std::exchange(shape.dtype, device.matmul_dtype(shape.dtype));
      if (wanted != shape.dtype) {
        substitutions_.add(
            fmt::format("this device multiplies {} matrices in {}", name_of(wanted), name_of(shape.dtype)));
      }
      shape.batch = batch_in_piece(shape);
      most.cover(
          {left_operand_bytes(shape) + matrix_bytes(shape, shape.k, shape.n), matrix_bytes(shape, shape.m, shape.n)});
    }
    most.cover({.out_bytes = std::min(elementwise_of(kernel).bytes / 2, scratch_piece_bytes)});
    if (std::holds_alternative<Attention>(kernel) || std::holds_alternative<DecodeAttention>(kernel))
      substitutions_.add("attention runs as its GEMMs");
    if (std::holds_alternative<ExpertMlp>(kernel)) substitutions_.add("fused experts run as their GEMMs");
    if (std::holds_alternative<MeasuredTime>(kernel))
      substitutions_.add("kernels known only by their time are waited out");
  }
  device.require(most.in_bytes + most.out_bytes, "the largest kernel");
  const Count spare_bytes = device.available_bytes() - most.in_bytes - most.out_bytes;
  const Count turn_bytes = std::min({tensor_bytes, scratch_piece_bytes, spare_bytes / 4}) / 2;
  most.cover({turn_bytes, turn_bytes});
  operands_.memory = device.allocate(most.in_bytes, "the largest kernel's operands");
  results_.memory = device.allocate(most.out_bytes, "the largest kernel's result");
  fill_with_noise(device, operands_.memory);
}

void KernelRunner::run(const Kernel& kernel) {
  if (const auto* measured = std::get_if<MeasuredTime>(&kernel)) return device_.delay(measured->seconds);
  if (const auto* lookup = std::get_if<EmbeddingBag>(&kernel)) return tables_.look_up(*lookup);
  for (const Matmul& shape : matmuls_of(kernel)) multiply(shape);
  const ElementwiseKernel elementwise = elementwise_of(kernel);
  run_elementwise(elementwise.bytes, elementwise.launches);
}

void KernelRunner::multiply(Matmul shape) {
  if (shape.m == 0 || shape.n == 0 || shape.k == 0) return;
  shape.dtype = device_.matmul_dtype(shape.dtype);
  const Count piece = batch_in_piece(shape);
  for (Count left = shape.batch; left > 0; left -= piece) {
    shape.batch = std::min(piece, left);
    const std::byte* factors = operands_.next(left_operand_bytes(shape) + matrix_bytes(shape, shape.k, shape.n));
    device_.matmul(shape, factors, factors + left_operand_bytes(shape),
                   results_.next(matrix_bytes(shape, shape.m, shape.n)));
  }
}

void KernelRunner::run_elementwise(Count bytes, Count launches) {
  for (Count launch = 0; launch < launches; ++launch) {
    Count left = bytes / 2 / launches;
    do {
      const Count piece = std::min(left, results_.memory.bytes());
      device_.elementwise(results_.next(piece), piece);
      left -= piece;
    } while (left > 0);
  }
}

}  // namespace tutti
