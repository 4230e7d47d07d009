#include "reduce/shared_memory.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <map>
#include <mutex>
#include <system_error>
#include <utility>

#include "base/fail.hpp"

namespace tutti {
namespace {

[[noreturn]] void fail_to_share(std::string_view action, int error) {
  fail<UnavailableError>("shared memory: cannot {}: {}", action, std::generic_category().message(error));
}

std::string target_of_link(const std::string& path) {
  std::array<char, 256> text{};
  const ssize_t size = ::readlink(path.c_str(), text.data(), text.size());
  return {text.data(), static_cast<std::size_t>(std::max<ssize_t>(size, 0))};
}

std::string boot_id() {
  std::array<char, 64> text{};
  const Descriptor file(::open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC));
  if (!file) return {};
  const ssize_t size = ::read(file.get(), text.data(), text.size());
  return {text.data(), static_cast<std::size_t>(std::max<ssize_t>(size, 0))};
}

std::string offer_name(std::uint64_t token) { return fmt::format("tutti-{:016x}", token); }

std::shared_ptr<std::byte> map_anew(const MemoryOffer::Address& address, Count bytes) {
  const std::string path = fmt::format("/proc/{}/fd/{}", address.process, address.descriptor);
  // If /proc shows another namespace's processes, the path names some other file, which must not be resized.
  if (target_of_link(path).find(offer_name(address.token)) == std::string::npos) fail_to_share("find " + path, ENOENT);
  const Descriptor file(::open(path.c_str(), O_RDWR | O_CLOEXEC));
  if (!file) fail_to_share("open " + path, errno);
  void* memory = ::ftruncate(file.get(), bytes) == 0
                     ? ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0)
                     : MAP_FAILED;
  const int error = errno;
  if (memory == MAP_FAILED) fail_to_share(fmt::format("map {} bytes", bytes), error);
  ::madvise(memory, bytes, MADV_DONTFORK);  // A data loader's workers would otherwise keep it alive.
  return {static_cast<std::byte*>(memory), [bytes](std::byte* start) { ::munmap(start, bytes); }};
}

}  // namespace

std::string memory_domain() {
  std::array<char, 256> host{};
  ::gethostname(host.data(), host.size() - 1);
  return fmt::format("{} {} {} {}", host.data(), boot_id(), target_of_link("/proc/self/ns/pid"), ::geteuid());
}

MemoryOffer::MemoryOffer() : address_{.process = ::getpid()} {
  if (::getrandom(&address_.token, sizeof address_.token, 0) < 0) fail_to_share("draw a name", errno);
  const int file = ::memfd_create(offer_name(address_.token).c_str(), MFD_CLOEXEC);
  if (file < 0) fail_to_share("create it", errno);
  ::fchmod(file, S_IRUSR | S_IWUSR);
  address_.descriptor = file;
}

MemoryOffer::~MemoryOffer() { ::close(static_cast<int>(address_.descriptor)); }

// Ranks that are threads share one mapping: ThreadSanitizer cannot see a race between two addresses of one page.
std::shared_ptr<std::byte> map_offer(const MemoryOffer::Address& address, Count bytes) {
  static std::mutex mutex;
  static std::map<std::uint64_t, std::weak_ptr<std::byte>> mapped;
  const std::lock_guard lock(mutex);
  std::erase_if(mapped, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<std::byte> memory = mapped[address.token].lock();
  if (!memory) mapped[address.token] = memory = map_anew(address, bytes);
  return memory;
}

ProcessWatch::ProcessWatch(std::int64_t process)
    : process_(process), descriptor_(static_cast<int>(::syscall(SYS_pidfd_open, static_cast<pid_t>(process), 0))) {}

bool ProcessWatch::has_ended() const {
  // Before Linux 5.3 there is no such descriptor, and an ended process has lost the link to its program.
  if (!descriptor_) return target_of_link(fmt::format("/proc/{}/exe", process_)).empty() && errno == ENOENT;
  pollfd watched{.fd = descriptor_.get(), .events = POLLIN};
  return ::poll(&watched, 1, 0) > 0;
}

}  // namespace tutti
