#pragma once

#include "frameworks/framework.hpp"
#include "parallel/data_parallel/zero/zero.hpp"

// Settings are named as in ds_config.json: the keys of "zero_optimization" bare, and others by their dotted path.

namespace tutti::deepspeed {

std::span<const OptionSpec> setting_specs();
/// Whether the name is modelled, passed over, warned of or refused, and not merely unknown.
bool knows_setting(std::string_view name);
/// Whether ds_config.json holds the key inside "zero_optimization". Nothing for a name that is not modelled.
std::optional<bool> belongs_to_zero_section(std::string_view name);
void normalize(Options& options, Warnings& warnings);
std::optional<Rejection> check(const Job& job);

/// With "auto" and the defaults filled in. Throws InputError for a bad value.
ZeroOptions settings_of(const Job& job);

}  // namespace tutti::deepspeed
