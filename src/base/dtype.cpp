#include "tutti/base/dtype.hpp"

#include <array>
#include <string>

#include "base/text.hpp"

namespace tutti {
namespace {

struct DTypeNames {
  std::string_view name;
  std::array<std::string_view, 3> others;
};

// In the order of the enumeration.
constexpr std::array<DTypeNames, 13> dtype_names{{
    {"fp64", {"float64", "double"}},
    {"fp32", {"float32", "float"}},
    {"bf16", {"bfloat16"}},
    {"fp16", {"float16", "half"}},
    {"fp8", {"float8_e4m3fn", "float8_e5m2", "float8"}},
    {"int64", {"long"}},
    {"int32", {"int"}},
    {"int16", {"short"}},
    {"int8", {"char"}},
    {"uint64", {}},
    {"uint32", {}},
    {"uint8", {"byte"}},
    {"bool", {}},
}};

}  // namespace

std::string_view name_of(DType type) { return dtype_names.at(static_cast<std::size_t>(type)).name; }

std::optional<DType> find_dtype(std::string_view name) {
  std::string key = lower(trim(name));
  if (key.starts_with("torch.")) key.erase(0, key.find('.') + 1);
  if (key.empty()) return std::nullopt;
  for (std::size_t i = 0; i < dtype_names.size(); ++i) {
    const auto& [own, others] = dtype_names[i];
    if (key == own || key == others[0] || key == others[1] || key == others[2]) return static_cast<DType>(i);
  }
  return std::nullopt;
}

}  // namespace tutti
