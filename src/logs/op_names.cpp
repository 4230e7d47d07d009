#include "logs/op_names.hpp"

#include <array>
#include <string>

#include "base/text.hpp"

namespace tutti {

std::optional<Collective> find_foreign_collective(std::string_view name) {
  std::string key = lower(name);
  std::erase_if(key, [](char c) { return c < 'a' || c > 'z'; });
  for (const std::string_view variant :
       {"oop", "coalesced", "tensor", "into", "base", "single", "block", "anysource", "fn", "v"}) {
    if (key.ends_with(variant) && !key.ends_with("recv")) key.resize(key.size() - variant.size());
  }
  if (key == "isend" || key == "irecv") key.erase(0, 1);
  if (key == "bcast") return Collective::broadcast;
  if (key == "monitoredbarrier" || key == "allreducebarrier") return Collective::barrier;
  if (key == "sparseallreduce" || key == "inferenceallreduce") return Collective::all_reduce;
  return find_collective(key);
}

std::optional<DType> find_foreign_dtype(std::string_view name) {
  constexpr std::array<std::pair<std::string_view, DType>, 6> c_names{{{"long int", DType::int64},
                                                                       {"long long", DType::int64},
                                                                       {"short int", DType::int16},
                                                                       {"signed char", DType::int8},
                                                                       {"unsigned char", DType::uint8},
                                                                       {"unsigned int", DType::uint32}}};
  if (name.starts_with("c10::")) name.remove_prefix(name.rfind(':') + 1);
  for (const auto& [c_name, dtype] : c_names) {
    if (name == c_name) return dtype;
  }
  const std::string key = lower(name);
  return key.starts_with("float8") || key.starts_with("f8e") || key.starts_with("fp8") ? DType::fp8 : find_dtype(key);
}

}  // namespace tutti
