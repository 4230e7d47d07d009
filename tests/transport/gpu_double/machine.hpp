#pragma once

// The state that the two halves of the double share. `Locked` guards all of it.

#include <cuda_runtime_api.h>

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

namespace tutti::gpu_double {

/// Queued work. It is tried again until it returns true.
using Work = std::function<bool()>;
/// How much captured work of each stream something follows.
using Progress = std::map<cudaStream_t, int>;

struct Capture {
  cudaStream_t origin = nullptr;
  std::vector<Work> work;
};

struct Allocation {
  int gpu = 0;
  std::vector<std::byte> bytes;
};

struct Machine {
  int gpus = 0;
  int gpus_per_host = 1;
  std::vector<cudaStream_t> streams;
  std::map<std::uintptr_t, Allocation> allocations;
  std::uintptr_t next_address = std::uintptr_t{1} << 62;
  std::map<std::string, int> live;  ///< Handles of each kind.
  std::set<int> broken_gpus;
  std::vector<std::string> broken_rules;
  std::set<std::string> distortions;
};

struct Locked {
  Locked();
  Machine* operator->() const;
  /// Runs queued work until `holds`.
  void wait_until(const std::function<bool()>& holds);
  std::unique_lock<std::mutex> lock;
};

Machine& machine();
int current_gpu();
bool is_confined();
/// Notes the rule as broken unless it holds, and returns whether it does.
bool rule(bool holds, const std::string& text);
/// The host's view of device memory, or null, with a broken rule, unless it all lies in one allocation of that GPU.
std::byte* memory_at(const void* address, std::size_t bytes, int gpu);
/// A full queue holds the host.
void wait_for_room(Locked& locked, cudaStream_t stream);
bool enqueue(cudaStream_t stream, Work work);

}  // namespace tutti::gpu_double

struct CUstream_st {
  int gpu = 0;
  std::deque<tutti::gpu_double::Work> queue;
  std::shared_ptr<tutti::gpu_double::Capture> capture;
  tutti::gpu_double::Progress progress;
};
