#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "tutti/base/dtype.hpp"

namespace tutti {

/// What an all-to-all of DeepEP or HybridEP carries. Its sizes count a token once for each rank that holds one of its
/// experts. It crosses the network only once for each NVLink domain, so its cost needs the router's choices.
struct TokenRouting {
  enum class Library : std::uint8_t { none, deepep, hybridep };
  /// Of those after `none`.
  static constexpr std::array<std::string_view, 2> library_names{"deepep", "hybridep"};

  Library library = Library::none;
  bool combine = false;               ///< The copies come back, and are summed on the way.
  std::uint16_t multiprocessors = 0;  ///< 0: the library's default.
  std::uint32_t token_bytes = 0;      ///< Of one copy.
  std::uint32_t experts = 1;
  std::uint32_t top_k = 1;
  std::uint32_t groups = 1;  ///< Of consecutive experts. A token's lie in `top_groups` of them.
  std::uint32_t top_groups = 1;

  explicit operator bool() const { return library != Library::none; }
  bool operator==(const TokenRouting&) const = default;

  /// Of so many ranks or domains with equal shares of the experts, how many an evenly routed token goes to.
  double places_reached(Count places) const;
};

constexpr std::string_view name_of(TokenRouting::Library library) {
  return TokenRouting::library_names.at(static_cast<std::size_t>(library) - 1);
}

}  // namespace tutti
