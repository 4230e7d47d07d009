// The program's `operator new`. A prediction makes and drops some thousand small objects, of which glibc keeps seven
// of a size at hand, and sorts the rest back into its heap. The main thread keeps them all, up to a limit.

#include <cstdlib>
#include <new>

#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)

namespace {

constexpr std::size_t granule = 16;
constexpr std::size_t size_classes = 256;

struct FreeBlock {
  FreeBlock* next;
};

// NOLINTBEGIN(*-avoid-non-const-global-variables, *-no-malloc, *-owning-memory)
thread_local FreeBlock* free_blocks[size_classes];
thread_local std::size_t spare_granules = 0;  // Other threads keep none, and so leave none behind.
[[maybe_unused]] const std::size_t main_threads_granules = spare_granules = (std::size_t{16} << 20) / granule;

std::size_t granules_of(std::size_t bytes) { return bytes == 0 ? 1 : (bytes - 1) / granule + 1; }

}  // namespace

void* operator new(std::size_t bytes) {
  const std::size_t granules = granules_of(bytes);
  if (FreeBlock* block = granules < size_classes ? free_blocks[granules] : nullptr) {
    free_blocks[granules] = block->next;
    spare_granules += granules;
    return block;
  }
  if (void* block = std::malloc(granules < size_classes ? granules * granule : bytes)) return block;
  throw std::bad_alloc();
}

void operator delete(void* block) noexcept { std::free(block); }

void operator delete(void* block, std::size_t bytes) noexcept {
  const std::size_t granules = granules_of(bytes);
  if (block == nullptr || granules >= size_classes || granules > spare_granules) return std::free(block);
  spare_granules -= granules;
  free_blocks[granules] = new (block) FreeBlock{free_blocks[granules]};
}
// NOLINTEND(*-avoid-non-const-global-variables, *-no-malloc, *-owning-memory)

#endif
