#pragma once

#include <array>

#include "base/collective.hpp"

namespace tutti::chakra {

/// By the attribute comm_type.
inline constexpr std::array<Collective, 10> collectives{
    Collective::all_reduce,     Collective::reduce,    Collective::all_gather, Collective::gather,
    Collective::scatter,        Collective::broadcast, Collective::all_to_all, Collective::reduce_scatter,
    Collective::reduce_scatter, Collective::barrier};

}  // namespace tutti::chakra
