#pragma once

#include <memory>

#include "reduce/device_reduce.hpp"
#include "transport/transport.hpp"
#include "tutti/reduce/network.hpp"

namespace tutti {

/// For a group of a transport on the CPU, which must outlive it. Nothing else may use that transport during a run.
std::unique_ptr<Network> network_over(Communicator& group);

/// Sets the ranks and collectives of `how`, whose scratch memory is already there.
void use_collectives_of(Communicator& group, DeviceReduction& how);

}  // namespace tutti
