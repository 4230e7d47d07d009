#pragma once

#include "base/warnings.hpp"
#include "traces/import_options.hpp"
#include "traces/trace.hpp"

namespace tutti {

/// Orders the parts, and resolves the number of ranks and the groups' members from all of them and from the options
/// "gpus", "ranks" and "group". Throws InputError where these contradict each other.
void resolve(Trace& trace, const ImportOptions& options);

/// How far a file's sends and receives may be reinterpreted when, taken as blocking calls, they would deadlock.
enum class TransferReading : std::uint8_t { as_listed, buffered, batched };

/// The set-up and one step of a resolved trace, as a workload without faults. The option "step" chooses the step.
/// Throws InputError that says what the files lack and which flag supplies it.
Workload assemble(const Trace& trace, const ImportOptions& options, Warnings& warnings,
                  TransferReading loosest = TransferReading::batched);

}  // namespace tutti
