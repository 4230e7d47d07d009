#pragma once

#include "transport/transport.hpp"

namespace tutti {

/// What every transport must do, on any number of ranks. Throws Error, naming the case, at the first fault.
void check_conformance(Transport& transport);

/// Messages and collectives of more than 2^31 elements, which take over 2 GiB on each rank.
void check_huge_calls(Transport& transport);

}  // namespace tutti
