#pragma once

#include <cstdint>
#include <string_view>

// Digests tell apart what differs by accident. They are the same on every machine, and some are stored.

namespace tutti {

inline constexpr std::uint64_t fnv_prime = 0x100'0000'01b3;

/// FNV-1a.
constexpr std::uint64_t digest_of(std::string_view text) {
  std::uint64_t digest = 0xcbf2'9ce4'8422'2325;
  for (const char letter : text) digest = (digest ^ static_cast<unsigned char>(letter)) * fnv_prime;
  return digest;
}

/// Of a sequence of whole numbers, switches and enumerators.
struct SequenceDigest {
  std::uint64_t value = 0;

  constexpr void add(auto... items) { ((value = value * fnv_prime + static_cast<std::uint64_t>(items)), ...); }
};

}  // namespace tutti
