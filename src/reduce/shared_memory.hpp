#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "base/descriptor.hpp"
#include "tutti/base/dtype.hpp"

namespace tutti {

/// Equal for processes that can reach each other's offers: one kernel, one namespace of process ids and one user.
std::string memory_domain();

/// Memory with no name in any file system, so that nothing is left of it however its users end. While the offer
/// lasts, the user's other processes can open it through /proc.
class MemoryOffer {
 public:
  struct Address {
    std::int64_t process = 0;
    std::int64_t descriptor = 0;
    std::uint64_t token = 0;
  };

  MemoryOffer();
  MemoryOffer(const MemoryOffer&) = delete;
  MemoryOffer& operator=(const MemoryOffer&) = delete;
  ~MemoryOffer();

  const Address& address() const { return address_; }

 private:
  Address address_;
};

/// Starts as zeros. All who map an offer give the same size. Throws UnavailableError.
std::shared_ptr<std::byte> map_offer(const MemoryOffer::Address& address, Count bytes);

/// Tells whether another process has ended, even if its parent has not collected it.
class ProcessWatch {
 public:
  explicit ProcessWatch(std::int64_t process);

  bool has_ended() const;

 private:
  std::int64_t process_;
  Descriptor descriptor_;
};

}  // namespace tutti
