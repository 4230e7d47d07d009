#pragma once

#include "frameworks/common/plain_pytorch.hpp"
#include "frameworks/framework.hpp"
#include "parallel/data_parallel/ddp.hpp"

namespace tutti::ddp {

std::span<const OptionSpec> setting_specs();
void normalize(Options& options, Warnings& warnings);
std::optional<Rejection> check(const Job& job);

/// With the defaults filled in. Throws InputError for a bad value.
DdpOptions settings_of(const Job& job);

}  // namespace tutti::ddp
