#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "base/collective.hpp"

// What the name of a kernel, or of an operator on a CPU, says about it.

namespace tutti::pytorch {

enum class KernelKind : std::uint8_t { gemm, attention, optimizer, copy, other };
inline constexpr std::array<std::string_view, 5> kernel_kind_names{"gemm", "attention", "optimizer", "copy", "other"};

KernelKind kind_of_kernel(std::string_view name);

/// Without the return type, the parameters and PyTorch's namespaces.
std::string short_kernel_name(std::string_view name);

/// A kernel that communicates.
struct CallKernel {
  enum class Library : std::uint8_t { none, nccl, deepep };  ///< `nccl` stands for RCCL and MSCCL too.

  Library library = Library::none;
  std::optional<Collective> op;  ///< Nothing for a kernel that serves several, such as SendRecv.
  std::string_view label;        ///< A literal.
};

CallKernel call_of_kernel(std::string_view name);

}  // namespace tutti::pytorch
