#include "traces/pytorch/kernel_names.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace tutti::pytorch {
namespace {

bool has_any(std::string_view text, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [&](std::string_view part) { return contains(text, part); });
}

std::string_view without_return_type(std::string_view name) { return name.substr(name.starts_with("void ") ? 5 : 0); }

CallKernel call_of_deepep_kernel(std::string_view function) {
  using enum CallKernel::Library;
  if (contains(function, "layout")) return {};  // It counts each expert's tokens, and sends nothing.
  if (has_any(function, {"notify", "barrier", "sync", "clean"})) return {deepep, Collective::barrier, "notify"};
  if (contains(function, "dispatch")) return {deepep, Collective::all_to_all, "dispatch"};
  return contains(function, "combine") ? CallKernel{deepep, Collective::all_to_all, "combine"} : CallKernel();
}

}  // namespace

KernelKind kind_of_kernel(std::string_view name) {
  using enum KernelKind;
  // FBGEMM is the library of embedding tables.
  const std::string text = replace_all(lower(short_kernel_name(name)), "fbgemm", "");
  if (text.starts_with("memcpy") || text.starts_with("memset")) return copy;
  if (has_any(text, {"flash", "fmha", "attn", "attention", "sdpa"})) return attention;
  // nvjet is cuBLAS's name for its kernels from Hopper on, and Cijk is rocBLAS's.
  if (has_any(text, {"gemm", "gemv", "nvjet", "cijk_", "matmul", "splitkreduce", "aten::linear"})) return gemm;
  if (text.starts_with("aten::") && text.ends_with("mm")) return gemm;
  return has_any(text, {"adamfunctor", "adam_", "adamw", "fusedadam", "sgdfunctor"}) ? optimizer : other;
}

std::string short_kernel_name(std::string_view name) {
  constexpr std::size_t longest = 200;
  std::string text =
      replace_all(replace_all(without_return_type(name), "(anonymous namespace)::", ""), "at::native::", "");
  int depth = 0;
  for (std::size_t at = 1; at < text.size(); ++at) {
    depth += text[at] == '<' ? 1 : text[at] == '>' ? -1 : 0;
    if (text[at] == '(' && depth == 0 && text[at - 1] != ' ') text.resize(at);
  }
  if (text.size() > longest) text.resize(longest);
  return text;
}

CallKernel call_of_kernel(std::string_view name) {
  const std::string_view bare = without_return_type(name);
  const std::string_view function = bare.substr(0, bare.find_first_of("<("));
  if (function.starts_with("deep_ep::") || function.starts_with("dpsk::ep::") || function.starts_with("hybrid_ep::"))
    return call_of_deepep_kernel(function);
  if (!function.starts_with("nccl") && !function.starts_with("rccl") && !function.starts_with("msccl")) return {};
  CallKernel kernel{.library = CallKernel::Library::nccl};
  for (const std::string_view word : split(function, '_')) {
    if (!kernel.op) kernel.op = find_collective(word);
  }
  if (kernel.op) kernel.label = name_of(*kernel.op);
  return kernel;
}

}  // namespace tutti::pytorch
