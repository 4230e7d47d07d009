// The floor for a replay: a step's collectives as plain MPI calls in a loop.
// usage: bare_replay CALLS STEPS    CALLS has a line "operation type in_elems out_elems" for each call.
// Prints the median over the steps of the slowest rank's seconds.

#include <mpi.h>

#include <algorithm>
#include <fstream>
#include <functional>
#include <iostream>
#include <map>
#include <string>
#include <vector>

namespace {

std::function<void()> bare_call(const std::string& op, MPI_Datatype type, int elems, std::vector<double>& in,
                                std::vector<double>& out) {
  MPI_Comm world = MPI_COMM_WORLD;
  if (op == "all_reduce") return [=, &in, &out] { MPI_Allreduce(in.data(), out.data(), elems, type, MPI_SUM, world); };
  if (op == "all_gather")
    return [=, &in, &out] { MPI_Allgather(in.data(), elems, type, out.data(), elems, type, world); };
  if (op == "reduce_scatter") {
    int ranks = 0;
    MPI_Comm_size(world, &ranks);
    const std::vector<int> counts(ranks, elems);  // Open MPI's MPI_Reduce_scatter_block is several times slower.
    return [=, &in, &out] { MPI_Reduce_scatter(in.data(), out.data(), counts.data(), type, MPI_SUM, world); };
  }
  if (op == "broadcast") return [=, &out] { MPI_Bcast(out.data(), elems, type, 0, world); };
  if (op == "barrier") return [=] { MPI_Barrier(world); };
  std::cerr << "unknown operation " << op << '\n';
  MPI_Abort(world, 2);
  return nullptr;
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  if (argc != 3) MPI_Abort(MPI_COMM_WORLD, 2);
  const std::map<std::string, MPI_Datatype> types{{"fp32", MPI_FLOAT},    {"fp64", MPI_DOUBLE},
                                                  {"int32", MPI_INT32_T}, {"int64", MPI_INT64_T},
                                                  {"uint8", MPI_UINT8_T}, {"bool", MPI_UINT8_T}};
  std::vector<double> in;
  std::vector<double> out;
  std::vector<std::function<void()>> calls;
  std::ifstream file(argv[1]);
  std::string op;
  std::string type;
  for (int in_elems = 0, out_elems = 0; file >> op >> type >> in_elems >> out_elems;) {
    in.resize(std::max<std::size_t>(in.size(), in_elems));
    out.resize(std::max<std::size_t>(out.size(), out_elems));
    calls.push_back(bare_call(op, types.at(type), std::min(in_elems, out_elems), in, out));
  }

  std::vector<double> seconds(std::stoi(argv[2]));
  for (double& step : seconds) {
    MPI_Barrier(MPI_COMM_WORLD);
    const double start = MPI_Wtime();
    for (const auto& call : calls) call();
    step = MPI_Wtime() - start;
  }
  MPI_Allreduce(MPI_IN_PLACE, seconds.data(), static_cast<int>(seconds.size()), MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  std::sort(seconds.begin(), seconds.end());

  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (rank == 0) std::cout << seconds[seconds.size() / 2] << '\n';
  MPI_Finalize();
}
