#pragma once

#include <nccl.h>

#include "base/fail.hpp"
#include "device/device.hpp"
#include "transport/shares.hpp"

namespace tutti {

inline std::string describe_nccl(ncclResult_t result) {
  std::string text = ncclGetErrorString(result);
  if (const char* detail = ncclGetLastError(nullptr); *detail != '\0') text += fmt::format(" ({})", detail);
  int gpus = 0;
  if (result == ncclUnhandledCudaError && cudaGetDeviceCount(&gpus) == cudaSuccess && gpus == 1) {
    text +=
        "; this rank sees only one GPU, and NCCL needs to reach the others of its host: give srun --gpus-per-node in "
        "place of --gpus-per-task, or add --gres-flags=allow-task-sharing";
  }
  return text;
}

inline void check_nccl(ncclResult_t result) {
  if (result != ncclSuccess) fail<TransportError>("NCCL: {}", describe_nccl(result));
}

inline cudaStream_t cuda_stream(Stream stream) { return static_cast<cudaStream_t>(stream.handle); }

inline ncclDataType_t nccl_type(DType type) {
  static constexpr std::pair<DType, ncclDataType_t> types[] = {
      {DType::fp64, ncclFloat64},   {DType::fp32, ncclFloat32},  {DType::bf16, ncclBfloat16},
      {DType::fp16, ncclFloat16},   {DType::int64, ncclInt64},   {DType::int32, ncclInt32},
      {DType::int8, ncclInt8},      {DType::uint64, ncclUint64}, {DType::uint32, ncclUint32},
      {DType::uint8, ncclUint8},    {DType::boolean, ncclUint8},
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 24, 0)
      {DType::fp8, ncclFloat8e4m3},
#endif
  };
  for (const auto& [ours, theirs] : types) {
    if (ours == type) return theirs;
  }
  fail<UnavailableError>("NCCL cannot reduce {}", name_of(type));
}

inline ncclRedOp_t nccl_op(const Call& call, int ranks) {
  if (ranks == 1) return ncclSum;  // Every reduction is then a copy, and NCCL 2.28 has no one-rank average of FP8.
  if (call.dtype == DType::boolean)
    return call.reduction == ReduceOp::prod || call.reduction == ReduceOp::min ? ncclMin : ncclMax;
  constexpr ncclRedOp_t ops[] = {ncclSum, ncclProd, ncclMin, ncclMax, ncclAvg};  // In the order of ReduceOp.
  return ops[static_cast<std::size_t>(call.reduction)];
}

/// Turns calls into NCCL's, on one stream. What is only moved travels as bytes.
struct NcclCalls {
  ncclComm_t comm;
  cudaStream_t stream;
  int me;
  int size;
  void* barrier_byte;

  void issue(std::span<const Call> calls) const {
    if (calls.size() == 1) return issue(calls[0]);
    grouped([&] {
      for (const Call& call : calls) issue(call);
    });
  }

  void issue(const Call& call) const {
    const Count bytes = call.elems * bytes_of(call.dtype);
    if (call.op == Collective::barrier)
      return check_nccl(ncclAllReduce(barrier_byte, barrier_byte, 1, ncclUint8, ncclMax, comm, stream));
    if (call.uneven()) return grouped([&] { issue_by_member(call); });
    if (call.elems == 0) return;
    switch (call.op) {
      case Collective::all_reduce:
        return check_nccl(
            ncclAllReduce(call.in, call.out, call.elems, nccl_type(call.dtype), nccl_op(call, size), comm, stream));
      case Collective::reduce_scatter:
        return check_nccl(
            ncclReduceScatter(call.in, call.out, call.elems, nccl_type(call.dtype), nccl_op(call, size), comm, stream));
      case Collective::reduce:
        return reduce(call, call.in, call.elems, call.peer);
      case Collective::all_gather:
        return check_nccl(ncclAllGather(call.in, call.out, bytes, ncclUint8, comm, stream));
      case Collective::broadcast:
        return broadcast(call.in, call.out, bytes, call.peer);
      case Collective::send:
        return send(call.in, bytes, call.peer);
      case Collective::recv:
        return receive(call.out, bytes, call.peer);
      default:
        return grouped([&] { issue_by_member(call); });
    }
  }

  // As PyTorch does, where NCCL has no such collective.
  void issue_by_member(const Call& call) const {
    const Shares in(call, call.in_counts, size);
    const Shares out(call, call.out_counts, size);
    const bool is_root = me == call.peer;
    if (call.op == Collective::gather && !is_root) return send(call.in, out.bytes(me), call.peer);
    if (call.op == Collective::scatter && !is_root) return receive(call.out, in.bytes(me), call.peer);
    for (int i = 0; i < size; ++i) {
      if (call.op == Collective::all_gather) {
        broadcast(call.in, out.in(call.out, i), out.bytes(i), i);
      } else if (call.op == Collective::reduce_scatter) {
        reduce(call, in.in(call.in, i), in.elems(i), i);
      } else if (call.op == Collective::gather) {
        trade(i, i == me ? call.in : nullptr, i == me ? out.bytes(i) : 0, out.in(call.out, i), out.bytes(i));
      } else if (call.op == Collective::scatter) {
        trade(i, in.in(call.in, i), in.bytes(i), i == me ? call.out : nullptr, i == me ? in.bytes(i) : 0);
      } else {
        trade(i, in.in(call.in, i), in.bytes(i), out.in(call.out, i), out.bytes(i));
      }
    }
  }

  void trade(int peer, const void* given, Count given_bytes, void* got, Count got_bytes) const {
    if (peer == me && given == got) return;
    send(given, given_bytes, peer);
    receive(got, got_bytes, peer);
  }
  void send(const void* data, Count bytes, int peer) const {
    if (bytes > 0) check_nccl(ncclSend(data, bytes, ncclUint8, peer, comm, stream));
  }
  void receive(void* data, Count bytes, int peer) const {
    if (bytes > 0) check_nccl(ncclRecv(data, bytes, ncclUint8, peer, comm, stream));
  }
  void broadcast(const void* in, void* out, Count bytes, int root) const {
    if (bytes > 0) check_nccl(ncclBroadcast(me == root ? in : out, out, bytes, ncclUint8, root, comm, stream));
  }
  void reduce(const Call& call, const void* in, Count elems, int root) const {
    if (elems == 0) return;
    check_nccl(ncclReduce(in, me == root ? call.out : nullptr, elems, nccl_type(call.dtype), nccl_op(call, size), root,
                          comm, stream));
  }

  static void grouped(const std::function<void()>& calls) {
    check_nccl(ncclGroupStart());
    try {
      calls();
    } catch (...) {
      ncclGroupEnd();
      throw;
    }
    check_nccl(ncclGroupEnd());
  }
};

}  // namespace tutti
