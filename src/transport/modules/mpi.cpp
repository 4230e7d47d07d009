#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "transport/backend.hpp"
#include "transport/shares.hpp"

namespace tutti {
namespace {

[[noreturn]] void fail_with_mpi(int code) {
  char text[MPI_MAX_ERROR_STRING] = "";
  int length = 0;
  MPI_Error_string(code, text, &length);
  throw TransportError(text);
}

inline void check_mpi(int code) {
  if (code != MPI_SUCCESS) fail_with_mpi(code);
}

constexpr std::size_t dtype_count = static_cast<std::size_t>(DType::boolean) + 1;
constexpr std::size_t reduction_count = static_cast<std::size_t>(ReduceOp::avg) + 1;

template <DType Type, ReduceOp Op>
void combine_for_mpi(void* in, void* in_out, int* elems, MPI_Datatype* /*type*/) {
  combine(in, in_out, in_out, Type, *elems, Op);
}

// How each type and reduction is given to MPI. It has no 8- or 16-bit floats, and Open MPI's vector sums of 8- and
// 16-bit integers saturate where they should wrap, so those travel as unsigned integers and are reduced by tutti.
class MpiTypes {
 public:
  MpiTypes() {
    add_native(DType::fp64, MPI_DOUBLE);
    add_native(DType::fp32, MPI_FLOAT);
    add_native(DType::int64, MPI_INT64_T);
    add_native(DType::int32, MPI_INT32_T);
    add_native(DType::uint32, MPI_UINT32_T);
    add_native(DType::uint64, MPI_UINT64_T);
    add_own<DType::bf16>(MPI_UINT16_T);
    add_own<DType::fp16>(MPI_UINT16_T);
    add_own<DType::int16>(MPI_UINT16_T);
    add_own<DType::fp8>(MPI_UINT8_T);
    add_own<DType::int8>(MPI_UINT8_T);
    add_own<DType::uint8>(MPI_UINT8_T);
    add_own<DType::boolean>(MPI_UINT8_T);
  }

  MPI_Datatype type(const Call& call) const { return types_[static_cast<std::size_t>(call.dtype)]; }
  MPI_Op op(const Call& call) const {
    return ops_[static_cast<std::size_t>(call.dtype)][static_cast<std::size_t>(call.reduction)];
  }

 private:
  // In the order of ReduceOp.
  using Ops = std::array<MPI_Op, reduction_count>;

  void add(DType dtype, MPI_Datatype type, const Ops& ops) {
    types_[static_cast<std::size_t>(dtype)] = type;
    ops_[static_cast<std::size_t>(dtype)] = ops;
  }
  void add_native(DType dtype, MPI_Datatype type) { add(dtype, type, {MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX, MPI_SUM}); }

  template <DType Type>
  void add_own(MPI_Datatype type) {
    const auto make = [](MPI_User_function* function) {
      MPI_Op op = MPI_OP_NULL;
      check_mpi(MPI_Op_create(function, 1, &op));
      return op;
    };
    MPI_Op sum = make(combine_for_mpi<Type, ReduceOp::sum>);
    add(Type, type,
        {sum, make(combine_for_mpi<Type, ReduceOp::prod>), make(combine_for_mpi<Type, ReduceOp::min>),
         make(combine_for_mpi<Type, ReduceOp::max>), sum});
  }

  std::array<MPI_Datatype, dtype_count> types_{};
  std::array<Ops, dtype_count> ops_{};
};

// MPI 3 counts with an int. Element-wise collectives and messages go in pieces of at most `most_elems`, and the other
// collectives are left to the caller's own algorithms if they are larger.
class MpiChannel final : public Channel {
 public:
  MpiChannel(MPI_Comm comm, const GroupSpec& group, const MpiTypes& types, Count most_elems)
      : comm_(comm),
        me_(group.position),
        size_(static_cast<int>(group.members.size())),
        types_(types),
        most_elems_(most_elems) {}
  MpiChannel(const MpiChannel&) = delete;
  ~MpiChannel() override { MPI_Comm_free(&comm_); }

  void exchange(std::span<const Transfer> transfers) override {
    if (transfers.size() == 1 && transfers[0].bytes <= most_elems_) return transfer_alone(transfers[0]);
    thread_local std::vector<MPI_Request> requests;
    thread_local std::vector<int> expected;  // Bytes of each receive, and -1 for a send.
    thread_local std::vector<MPI_Status> statuses;
    requests.clear();
    expected.clear();
    for (const Transfer& each : transfers) {
      for (Count at = 0; at == 0 || at < each.bytes; at += most_elems_) {
        const int bytes = piece(each.bytes - at);
        std::byte* data = static_cast<std::byte*>(each.data) + at;
        MPI_Request* request = &requests.emplace_back();
        expected.push_back(each.sends ? -1 : bytes);
        check_mpi(each.sends ? MPI_Isend(data, bytes, MPI_BYTE, each.peer, each.tag, comm_, request)
                             : MPI_Irecv(data, bytes, MPI_BYTE, each.peer, each.tag, comm_, request));
      }
    }
    statuses.resize(requests.size());
    const int code = MPI_Waitall(static_cast<int>(requests.size()), requests.data(), statuses.data());
    for (std::size_t i = 0; i < statuses.size(); ++i) {
      if (code == MPI_ERR_IN_STATUS && statuses[i].MPI_ERROR != MPI_ERR_PENDING) check_mpi(statuses[i].MPI_ERROR);
      if (code == MPI_SUCCESS && expected[i] >= 0) check_length(statuses[i], expected[i]);
    }
    check_mpi(code);
  }

  bool run_natively(const Call& call) override {
    if (call.op != Collective::all_reduce || call.elems == 0 || call.elems > most_elems_) return run_other(call);
    check_mpi(MPI_Allreduce(call.in == call.out ? MPI_IN_PLACE : call.in, call.out, static_cast<int>(call.elems),
                            types_.type(call), types_.op(call), comm_));
    return true;
  }

  // Apart, so that the commonest call saves no registers.
  [[gnu::noinline]] bool run_other(const Call& call) {
    if (call.op == Collective::all_reduce || call.op == Collective::reduce || call.op == Collective::broadcast) {
      for (Count at = 0; at < call.elems; at += most_elems_) check_mpi(run_piece(call, at));
      return true;
    }
    if (call.op == Collective::barrier) {
      check_mpi(MPI_Barrier(comm_));
      return true;
    }
    if (call.uneven() || call.op == Collective::reduce_scatter) return run_with_counts(call);
    if (call.elems * size_ > most_elems_) return false;
    if (call.elems > 0) check_mpi(move_even_shares(call));
    return true;
  }

 private:
  int piece(Count left) const { return static_cast<int>(std::min(left, most_elems_)); }

  static void check_length(const MPI_Status& status, int expected) {
    int bytes = 0;
    MPI_Get_count(&status, MPI_BYTE, &bytes);
    if (bytes != expected) fail<TransportError>("{} bytes arrived in place of {}", bytes, expected);
  }

  void transfer_alone(const Transfer& one) {
    const int bytes = piece(one.bytes);
    if (one.sends) return check_mpi(MPI_Send(one.data, bytes, MPI_BYTE, one.peer, one.tag, comm_));
    MPI_Status status;
    check_mpi(MPI_Recv(one.data, bytes, MPI_BYTE, one.peer, one.tag, comm_, &status));
    check_length(status, bytes);
  }

  int run_piece(const Call& call, Count at) {
    const int elems = piece(call.elems - at);
    const Count offset = at == 0 ? 0 : at * bytes_of(call.dtype);
    const void* in = call.in != nullptr ? static_cast<const std::byte*>(call.in) + offset : nullptr;
    void* out = call.out != nullptr ? static_cast<std::byte*>(call.out) + offset : nullptr;
    if (call.op == Collective::all_reduce) {
      return MPI_Allreduce(in == out ? MPI_IN_PLACE : in, out, elems, types_.type(call), types_.op(call), comm_);
    }
    const bool is_root = me_ == call.peer;
    if (call.op == Collective::reduce) {
      return MPI_Reduce(is_root && in == out ? MPI_IN_PLACE : in, is_root ? out : nullptr, elems, types_.type(call),
                        types_.op(call), call.peer, comm_);
    }
    // The root sends from its input, so that the others need not wait for its copy.
    const int code = MPI_Bcast(is_root ? const_cast<void*>(in) : out, elems, types_.type(call), call.peer, comm_);
    if (is_root && in != out) std::memcpy(out, in, elems * bytes_of(call.dtype));
    return code;
  }

  int move_even_shares(const Call& call) {
    const int elems = piece(call.elems);
    MPI_Datatype type = types_.type(call);
    const auto is_own_share = [&](const void* share, const void* all) {
      return share == static_cast<const std::byte*>(all) + me_ * call.elems * bytes_of(call.dtype);
    };
    const bool is_root = me_ == call.peer;
    switch (call.op) {
      case Collective::all_gather:
        return MPI_Allgather(is_own_share(call.in, call.out) ? MPI_IN_PLACE : call.in, elems, type, call.out, elems,
                             type, comm_);
      case Collective::gather:
        return MPI_Gather(is_root && is_own_share(call.in, call.out) ? MPI_IN_PLACE : call.in, elems, type, call.out,
                          elems, type, call.peer, comm_);
      case Collective::scatter:
        return MPI_Scatter(call.in, elems, type, is_root && is_own_share(call.out, call.in) ? MPI_IN_PLACE : call.out,
                           elems, type, call.peer, comm_);
      default:
        return MPI_Alltoall(call.in, elems, type, call.out, elems, type, comm_);
    }
  }

  // MPI's other uneven collectives are plain sends and receives, which the caller makes without MPI's limit on sizes.
  bool run_with_counts(const Call& call) {
    const bool gathers = call.op == Collective::all_gather;
    if (!gathers && call.op != Collective::reduce_scatter) return false;
    const Shares shares(call, gathers ? call.out_counts : call.in_counts, size_);
    if (shares.total_elems() > most_elems_) return false;
    if (shares.total_elems() == 0) return true;
    counts_.clear();
    starts_.clear();
    for (int i = 0; i < size_; ++i) {
      counts_.push_back(piece(shares.elems(i)));
      starts_.push_back(piece(shares.start(i)));
    }
    MPI_Datatype type = types_.type(call);
    if (gathers) {
      const void* in = call.in == shares.in(call.out, me_) ? MPI_IN_PLACE : call.in;
      check_mpi(MPI_Allgatherv(in, counts_[me_], type, call.out, counts_.data(), starts_.data(), type, comm_));
      return true;
    }
    // In place, MPI would put the result at the start of the input. Open MPI's MPI_Reduce_scatter_block is avoided
    // because it reduces everything on one rank first.
    const bool overlaps = call.out == shares.in(call.in, me_) || counts_[me_] == 0;
    if (overlaps) result_.resize(std::max<std::size_t>(result_.size(), shares.bytes(me_) + 1));
    check_mpi(MPI_Reduce_scatter(call.in, overlaps ? result_.data() : call.out, counts_.data(), type, types_.op(call),
                                 comm_));
    if (overlaps && counts_[me_] > 0) std::memcpy(call.out, result_.data(), shares.bytes(me_));
    return true;
  }

  MPI_Comm comm_;
  int me_;
  int size_;
  const MpiTypes& types_;
  Count most_elems_;
  std::vector<int> counts_;
  std::vector<int> starts_;
  std::vector<std::byte> result_;
};

Count most_mpi_elems() {
  constexpr Count most = Count{1} << 30;
  const char* lowered = std::getenv("TUTTI_MPI_MAX_ELEMS");
  if (lowered == nullptr) return most;
  const auto elems = parse_count(lowered);
  if (!elems || *elems < 1 || *elems > most)
    fail("TUTTI_MPI_MAX_ELEMS={} must be a whole number from 1 to {}", lowered, most);
  return *elems;
}

class Mpi final : public MpiFabric {
 public:
  explicit Mpi(bool with_threads) : most_elems_(most_mpi_elems()) {
    int started = 0;
    MPI_Initialized(&started);
    if (started != 0) fail<UnavailableError>("MPI has already been started in this process");
    // Several threads may wait in MPI at once, beside compute.
    if (with_threads) ::setenv("OMPI_MCA_mpi_yield_when_idle", "1", 0);
    // At any level above the lowest, Open MPI takes locks in every call. Only this thread ever calls it then.
    int level = MPI_THREAD_SINGLE;
    check_mpi(MPI_Init_thread(nullptr, nullptr, with_threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &level));
    if (with_threads && level != MPI_THREAD_MULTIPLE) {
      fail<UnavailableError>("{} lacks MPI_THREAD_MULTIPLE, which posted calls need", library());
    }
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &size_);
    types_.emplace();
  }
  Mpi(const Mpi&) = delete;
  ~Mpi() override { MPI_Finalize(); }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  std::string library() const override {
    std::string text(MPI_MAX_LIBRARY_VERSION_STRING, '\0');
    int length = 0;
    MPI_Get_library_version(text.data(), &length);
    text.resize(std::strcspn(text.c_str(), ",\n"));
    return text;
  }

  // MPI_COMM_WORLD carries nothing else, so its tags are free for this.
  std::unique_ptr<Channel> open(const GroupSpec& group) override {
    MPI_Group world = MPI_GROUP_NULL;
    MPI_Group members = MPI_GROUP_NULL;
    MPI_Comm comm = MPI_COMM_NULL;
    check_mpi(MPI_Comm_group(MPI_COMM_WORLD, &world));
    check_mpi(MPI_Group_incl(world, static_cast<int>(group.members.size()), group.members.data(), &members));
    const auto tag = static_cast<int>(std::hash<std::string>()(group.key) % most_tag);
    check_mpi(MPI_Comm_create_group(MPI_COMM_WORLD, members, tag, &comm));
    MPI_Group_free(&members);
    MPI_Group_free(&world);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    return std::make_unique<MpiChannel>(comm, group, *types_, most_elems_);
  }

 private:
  Count most_elems_;
  int rank_ = 0;
  int size_ = 0;
  std::optional<MpiTypes> types_;
};

}  // namespace

MpiFabric* tutti_open_mpi(bool with_threads) { return new Mpi(with_threads); }

}  // namespace tutti
