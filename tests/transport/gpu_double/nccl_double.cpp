#include <nccl.h>

#include <algorithm>
#include <cstring>

#include "base/collective.hpp"
#include "numeric/arithmetic.hpp"
#include "transport/gpu_double/machine.hpp"

using namespace tutti::gpu_double;
using tutti::Collective;

namespace {

// One rank's side of one NCCL call.
struct Part {
  Collective op;
  const void* in;
  void* out;
  std::size_t count;
  ncclDataType_t type;
  ncclRedOp_t reduction;
  int peer;
  ncclComm_t comm;
  cudaStream_t stream;
  std::shared_ptr<int> unfinished;  // Of the parts that were launched together.
};

struct Clique {
  std::vector<int> gpus;
  std::vector<std::deque<Part>> collectives;
  std::map<std::pair<int, int>, std::deque<Part>> sends, receives;  // By sender and receiver.
};

}  // namespace

struct ncclComm {
  std::shared_ptr<Clique> clique;
  int rank = 0;
  int gpu = 0;
  bool running = false;
  bool ended = false;
  bool in_call = false;
  std::pair<const void*, void*> last_buffers;
  int reuses = 0;
  int size() const { return static_cast<int>(clique->gpus.size()); }
};

namespace {

std::deque<ncclComm> all_comms;  // Never freed, so that a late call is answered and not undefined.
std::deque<std::shared_ptr<Clique>> cliques_by_id;
thread_local int group_depth = 0;
thread_local std::vector<Part> grouped_parts;

tutti::DType dtype_of(ncclDataType_t type) {
  using enum tutti::DType;
  return std::array{int8, uint8, int32, uint32, int64, uint64, fp16, fp32, fp64, bf16, fp8}.at(type);
}

std::size_t share_bytes(const Part& part) { return part.count * tutti::bytes_of(dtype_of(part.type)); }

std::size_t bytes_read(const Part& part) {
  if (part.op == Collective::recv || (part.op == Collective::broadcast && part.comm->rank != part.peer)) return 0;
  return share_bytes(part) * (part.op == Collective::reduce_scatter ? part.comm->size() : 1);
}

std::size_t bytes_written(const Part& part) {
  if (part.op == Collective::send || (part.op == Collective::reduce && part.comm->rank != part.peer)) return 0;
  return share_bytes(part) * (part.op == Collective::all_gather ? part.comm->size() : 1);
}

std::vector<std::byte> read_input(const Part& part) {
  std::vector<std::byte> bytes(bytes_read(part));
  if (const std::byte* in = bytes.empty() ? nullptr : memory_at(part.in, bytes.size(), part.comm->gpu))
    std::copy_n(in, bytes.size(), bytes.data());
  return bytes;
}

void finish(const Part& part, const std::byte* result) {
  const std::size_t bytes = bytes_written(part);
  if (std::byte* out = bytes == 0 ? nullptr : memory_at(part.out, bytes, part.comm->gpu))
    std::copy_n(result, bytes, out);
  --*part.unfinished;
}

bool has_sound_buffers(const Part& part) {
  const std::size_t read = bytes_read(part);
  const std::size_t written = bytes_written(part);
  if (read > 0 && memory_at(part.in, read, part.comm->gpu) == nullptr) return false;
  if (written > 0 && memory_at(part.out, written, part.comm->gpu) == nullptr) return false;
  const auto in = reinterpret_cast<std::uintptr_t>(part.in);
  const auto out = reinterpret_cast<std::uintptr_t>(part.out);
  const std::size_t own = part.comm->rank * share_bytes(part);
  const bool in_place =
      in + (part.op == Collective::reduce_scatter ? own : 0) == out + (part.op == Collective::all_gather ? own : 0);
  return rule(read == 0 || written == 0 || in + read <= out || out + written <= in || in_place,
              "buffers may overlap only as NCCL defines in place");
}

void run_collective(const std::vector<Part>& parts) {
  const Part& first = parts[0];
  const tutti::DType type = dtype_of(first.type);
  std::vector<std::byte> result;
  for (const Part& part : parts) {
    const std::vector<std::byte> input = read_input(part);
    if (first.op == Collective::all_gather || first.op == Collective::broadcast || result.empty()) {
      result.insert(result.end(), input.begin(), input.end());
      continue;
    }
    using enum tutti::ReduceOp;
    tutti::combine(result.data(), input.data(), result.data(), type, std::ssize(result) / tutti::bytes_of(type),
                   std::array{sum, prod, max, min, avg}.at(first.reduction));
  }
  if (first.reduction == ncclAvg)
    tutti::divide(result.data(), type, std::ssize(result) / tutti::bytes_of(type), std::ssize(parts));
  for (const Part& part : parts)
    finish(part, result.data() + (first.op == Collective::reduce_scatter ? part.comm->rank * share_bytes(part) : 0));
}

// Nothing is buffered: a call ends only while all of its ends are running. Calls that differ hang.
void match(Clique& clique) {
  while (std::ranges::none_of(clique.collectives, &std::deque<Part>::empty)) {
    std::vector<Part> parts;
    for (std::deque<Part>& queue : clique.collectives) {
      parts.push_back(queue.front());
      queue.pop_front();
    }
    const auto shape = [](const Part& part) {
      return std::tuple(part.op, part.count, part.type, part.reduction, part.peer);
    };
    const bool alike = std::ranges::all_of(parts, [&](const Part& part) { return shape(part) == shape(parts[0]); });
    if (rule(alike, "all ranks must make the same collective")) run_collective(parts);
  }
  for (auto& [ends, sends] : clique.sends) {
    for (std::deque<Part>& receives = clique.receives[ends]; !sends.empty() && !receives.empty();
         sends.pop_front(), receives.pop_front()) {
      const bool alike = sends.front().count == receives.front().count && sends.front().type == receives.front().type;
      if (!rule(alike, "a send and its receive must have the same count and type")) continue;
      finish(receives.front(), read_input(sends.front()).data());
      finish(sends.front(), nullptr);
    }
  }
}

void start(std::vector<Part> parts, const std::shared_ptr<int>& unfinished) {
  ncclComm& comm = *parts[0].comm;
  rule(!std::exchange(comm.running, true), "a communicator's calls on different streams must be ordered");
  for (Part& part : parts) {
    part.unfinished = unfinished;
    if (part.op == Collective::send) comm.clique->sends[{comm.rank, part.peer}].push_back(part);
    if (part.op == Collective::recv) comm.clique->receives[{part.peer, comm.rank}].push_back(part);
    if (!tutti::is_point_to_point(part.op)) comm.clique->collectives[comm.rank].push_back(part);
  }
  match(*comm.clique);
}

// As of NCCL 2.28 to 2.30.
void note_distortions(const Part& part) {
  ncclComm& comm = *part.comm;
  const auto note = [](bool applies, const char* text) {
    if (applies) machine().distortions.insert(text);
  };
  const bool has_shares = part.op == Collective::all_gather || part.op == Collective::reduce_scatter;
  const std::uintptr_t starts = reinterpret_cast<std::uintptr_t>(part.in) | reinterpret_cast<std::uintptr_t>(part.out);
  note((starts | (has_shares ? share_bytes(part) : 0)) % 16 != 0, "a share off a multiple of 16 bytes moves slowly");

  const auto is_near = [&](int gpu) { return gpu / machine().gpus_per_host == comm.gpu / machine().gpus_per_host; };
  note(tutti::is_point_to_point(part.op) && is_near(comm.clique->gpus[part.peer]) &&
           !std::ranges::all_of(comm.clique->gpus, is_near),
       "NVLink has as few channels as the network in a communicator that spans hosts");

  if (share_bytes(part) <= 1) return;
  const bool again = std::exchange(comm.last_buffers, {part.in, part.out}) == std::pair(part.in, part.out);
  comm.reuses = again ? comm.reuses + 1 : 0;
  note(comm.reuses > 2, "calls on the same buffers find them in the L2 cache");
}

ncclResult_t launch_parts(Locked& locked) {
  const std::vector<Part> parts = std::exchange(grouped_parts, {});
  if (parts.empty()) return ncclSuccess;
  const auto is_with_first = [&](const Part& part) {
    return part.comm == parts[0].comm && part.stream == parts[0].stream;
  };
  if (!rule(std::ranges::all_of(parts, is_with_first), "the double has no groups of several communicators or streams"))
    return ncclInvalidUsage;
  parts[0].comm->in_call = true;
  wait_for_room(locked, parts[0].stream);
  parts[0].comm->in_call = false;
  const auto kernel = [parts, unfinished = std::shared_ptr<int>()]() mutable {
    ncclComm& comm = *parts[0].comm;
    if (comm.ended) return true;
    if (machine().broken_gpus.contains(comm.gpu)) return false;
    if (!unfinished) start(parts, unfinished = std::make_shared<int>(parts.size()));
    comm.running = *unfinished > 0;
    return !comm.running;
  };
  return enqueue(parts[0].stream, kernel) ? ncclSuccess : ncclUnhandledCudaError;
}

ncclResult_t issue(const Part& part) {
  Locked locked;
  if (!rule(!part.comm->ended, "a communicator may not be used after its end")) return ncclInvalidUsage;
  const bool to_self = tutti::is_point_to_point(part.op) && part.peer == part.comm->rank;
  if (!rule(part.peer >= 0 && part.peer < part.comm->size(), "a peer or root must be a rank of the communicator") ||
      !rule(current_gpu() == part.comm->gpu, "a communicator is used on its own GPU") ||
      !rule(part.comm->size() > 1 || part.reduction != ncclAvg || part.type != ncclFloat8e4m3,
            "NCCL 2.28 has no average of FP8 over one rank") ||
      !rule(!to_self || group_depth > 0, "a message to oneself must be in a group") || !has_sound_buffers(part)) {
    return ncclInvalidArgument;
  }
  note_distortions(part);
  grouped_parts.push_back(part);
  return group_depth > 0 ? ncclSuccess : launch_parts(locked);
}

ncclResult_t end_comm(ncclComm_t comm) {
  if (!rule(!std::exchange(comm->ended, true), "a communicator is destroyed or aborted once"))
    return ncclInvalidArgument;
  rule(!comm->in_call, "a communicator may not be aborted while a thread is in one of its calls");
  --machine().live["a communicator"];
  comm->clique->collectives[comm->rank].clear();
  std::erase_if(comm->clique->sends, [comm](const auto& each) { return each.first.first == comm->rank; });
  std::erase_if(comm->clique->receives, [comm](const auto& each) { return each.first.second == comm->rank; });
  return ncclSuccess;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError ? "remote error" : "refused by the double";
}
const char* ncclGetLastError(ncclComm_t /*comm*/) { return ""; }

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  const Locked locked;
  const std::size_t number = cliques_by_id.size();
  cliques_by_id.push_back(std::make_shared<Clique>());
  std::memcpy(id->internal, &number, sizeof number);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int size, ncclUniqueId id, int rank) {
  Locked locked;
  std::size_t number = 0;
  std::memcpy(&number, id.internal, sizeof number);
  // A copy, since the list may grow while this waits.
  const std::shared_ptr<Clique> clique = cliques_by_id.at(number);  // NOLINT(performance-unnecessary-copy-*)
  if (clique->gpus.empty()) *clique = {std::vector<int>(size, -1), std::vector<std::deque<Part>>(size)};
  if (!rule(std::ssize(clique->gpus) == size && clique->gpus.at(rank) == -1,
            "an id serves one communicator, with each rank once")) {
    return ncclInvalidArgument;
  }
  clique->gpus[rank] = current_gpu();
  locked.wait_until([&] { return std::ranges::count(clique->gpus, -1) == 0; });
  if (std::ssize(std::set(clique->gpus.begin(), clique->gpus.end())) != size) return ncclInvalidUsage;
  if (size > 1 && is_confined()) return ncclUnhandledCudaError;
  *comm = &all_comms.emplace_back(ncclComm{clique, rank, current_gpu()});
  ++locked->live["a communicator"];
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  const Locked locked;
  rule(!comm->running && !locked->broken_gpus.contains(comm->gpu),
       "a communicator that runs or has failed must be aborted");
  return end_comm(comm);
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  const Locked locked;
  return end_comm(comm);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  const Locked locked;
  *state = locked->broken_gpus.contains(comm->gpu) ? ncclRemoteError : ncclSuccess;
  return rule(!comm->ended, "a communicator may not be asked for errors after its end") ? ncclSuccess
                                                                                        : ncclInvalidArgument;
}

ncclResult_t ncclGroupStart() {
  ++group_depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  Locked locked;
  if (!rule(group_depth > 0, "a group ends after it starts")) return ncclInvalidUsage;
  return --group_depth == 0 ? launch_parts(locked) : ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* in, void* out, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream) {
  return issue({Collective::all_reduce, in, out, count, type, op, 0, comm, stream});
}

ncclResult_t ncclReduceScatter(const void* in, void* out, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                               ncclComm_t comm, cudaStream_t stream) {
  return issue({Collective::reduce_scatter, in, out, count, type, op, 0, comm, stream});
}

ncclResult_t ncclReduce(const void* in, void* out, std::size_t count, ncclDataType_t type, ncclRedOp_t op, int root,
                        ncclComm_t comm, cudaStream_t stream) {
  return issue({Collective::reduce, in, out, count, type, op, root, comm, stream});
}

ncclResult_t ncclAllGather(const void* in, void* out, std::size_t count, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
  return issue({Collective::all_gather, in, out, count, type, ncclSum, 0, comm, stream});
}

ncclResult_t ncclBroadcast(const void* in, void* out, std::size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                           cudaStream_t stream) {
  return issue({Collective::broadcast, in, out, count, type, ncclSum, root, comm, stream});
}

ncclResult_t ncclSend(const void* in, std::size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return issue({Collective::send, in, nullptr, count, type, ncclSum, peer, comm, stream});
}

ncclResult_t ncclRecv(void* out, std::size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return issue({Collective::recv, nullptr, out, count, type, ncclSum, peer, comm, stream});
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
