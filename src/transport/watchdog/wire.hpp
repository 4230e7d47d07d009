#pragma once

// The bytes that ranks send to their watchdog. All ranks run the same program on the same kind of processor.

#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "tutti/base/error.hpp"

namespace tutti {

/// A plain value goes as its bytes, a text or list as a length and its items, and any other struct by its `fields`.
class WireWriter {
 public:
  template <typename... Items>
  void operator()(const Items&... items) {
    (put(items), ...);
  }

  std::string bytes;

 private:
  template <typename Item>
  void put(const Item& item) {
    if constexpr (std::is_scalar_v<Item>) {
      bytes.append(reinterpret_cast<const char*>(&item), sizeof item);
    } else if constexpr (requires { item.size(); }) {
      put(std::uint64_t{item.size()});
      if constexpr (std::is_same_v<typename Item::value_type, char>) {
        bytes.append(item);
      } else {
        for (const auto& each : item) put(each);
      }
    } else {
      Item::fields(item, *this);
    }
  }
};

/// Throws TransportError if the bytes run out.
class WireReader {
 public:
  explicit WireReader(std::string_view bytes) : rest_(bytes) {}

  template <typename... Items>
  void operator()(Items&... items) {
    (get(items), ...);
  }

  template <typename Item>
  Item read() {
    Item item{};
    get(item);
    return item;
  }

 private:
  std::string_view take(std::uint64_t bytes) {
    if (bytes > rest_.size()) throw TransportError("a message between the ranks is cut short");
    const std::string_view taken = rest_.substr(0, bytes);
    rest_.remove_prefix(bytes);
    return taken;
  }

  template <typename Item>
  void get(Item& item) {
    if constexpr (std::is_scalar_v<Item>) {
      const std::string_view bytes = take(sizeof item);
      std::memcpy(&item, bytes.data(), bytes.size());
    } else if constexpr (std::is_same_v<Item, std::string>) {
      item = take(read<std::uint64_t>());
    } else if constexpr (requires { item.size(); }) {
      for (auto left = read<std::uint64_t>(); left > 0; --left) item.push_back(read<typename Item::value_type>());
    } else {
      Item::fields(item, *this);
    }
  }

  std::string_view rest_;
};

template <typename... Items>
std::string to_wire(const Items&... items) {
  WireWriter writer;
  writer(items...);
  return std::move(writer.bytes);
}

}  // namespace tutti
