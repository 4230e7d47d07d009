#pragma once

#include <span>
#include <string>

namespace tutti {

/// Runs `ranks` copies of this program with these arguments, through MPI's launcher if `with_mpi`, and gives the run's
/// exit status once none is left. Ctrl-C is passed on to them, and they end if this process is killed.
int supervise_ranks(std::span<const std::string> arguments, int ranks, bool with_mpi);

}  // namespace tutti
