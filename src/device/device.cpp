#include "device/device.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/units.hpp"
#include "device/entry_points.hpp"
#include "device/module.hpp"

namespace tutti {

void Buffer::Release::operator()(std::byte* memory) const { device->raw_free(memory); }

void Device::require(Count bytes, std::string_view what) const {
  const Count room = std::max<Count>(available_bytes(), 0);
  if (bytes >= 0 && bytes <= room) return;
  fail("{} would take {}, but this rank has {} left on {}", what, human_bytes(static_cast<double>(bytes)),
       human_bytes(static_cast<double>(room)), name());
}

Buffer Device::allocate(Count bytes, std::string_view what) {
  require(bytes, what);
  Buffer buffer;
  buffer.memory_ = {raw_allocate(std::max<Count>(bytes, 1)), Buffer::Release{this}};
  if (!buffer.memory_) {
    fail("{} would take {}, which cannot be allocated on {}", what, human_bytes(static_cast<double>(bytes)), name());
  }
  buffer.bytes_ = bytes;
  return buffer;
}

std::unique_ptr<Device> open_cuda(int local_rank) {
  const auto open = module_function<decltype(tutti_open_cuda)>("cuda", "tutti_open_cuda", "the CUDA toolkit");
  return std::unique_ptr<Device>(open(local_rank, [] {
    return module_function<decltype(tutti_open_cublas)>("cublas", "tutti_open_cublas", "cuBLAS")();
  }));
}

}  // namespace tutti
