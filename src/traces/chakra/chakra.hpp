#pragma once

#include <array>

#include "base/collective.hpp"

namespace tutti::chakra {

/// By the attribute comm_type.
inline constexpr std::array<Collective, 10> collectives{
    Collective::all_reduce,     Collective::reduce,    Collective::all_gather, Collective::gather,
    Collective::scatter,        Collective::broadcast, Collective::all_to_all, Collective::reduce_scatter,
    Collective::reduce_scatter, Collective::barrier};

/// Beside the ranks' files; ASTRA-sim takes it as --comm-group-configuration.
inline constexpr std::string_view group_file = "comm_groups.json";

}  // namespace tutti::chakra
