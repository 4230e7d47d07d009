#pragma once

#include <string>
#include <string_view>

#include "base/warnings.hpp"
#include "job/job.hpp"
#include "model/constants.hpp"
#include "tutti/base/value.hpp"

// The files in which frameworks keep a job. A reader gives tutti's options, with the framework's own as "set" entries,
// each with the file and key as its origin. It states every option whose default in the framework is not tutti's.

namespace tutti {

/// `given` holds the flags beside --from, which may supply what the file lacks.
Options read_megatron_script(std::string_view text, std::string_view source, const Options& given, Warnings& warnings);
Options read_deepspeed_config(const Value& document, std::string_view source, const Options& given, Warnings& warnings);
Options read_nanotron_config(const Value& document, std::string_view source, const Options& given, Warnings& warnings);
Options read_torchtitan_config(const Value& document, std::string_view source, const Options& given,
                               Warnings& warnings);

/// Throws InputError: `format`, such as "nanotron's config", cannot describe that feature of the model.
[[noreturn]] void refuse_export(const Model& model, std::string_view format, std::string_view feature);
/// The same for a model of listed layers. One of the shape flags is near enough to what is written for a warning.
void report_lost_feature(const Model& model, std::string_view format, std::string_view feature, Warnings& warnings);
/// Warns of each constant of the model that is not as `written`.
void warn_of_lost_constants(const Model& model, const ModelConstants& written, std::string_view format,
                            Warnings& warnings);

/// What torchtitan 0.2 lacks for the job, or an empty view.
std::string_view beyond_torchtitan_config(const Job& job);

/// NAME=VALUE that Megatron needs for the job, or an empty view.
std::string_view megatron_environment(const Job& job);

// Each takes a job of its own framework, gives a whole file, and warns of settings that the format cannot hold.
std::string to_megatron_flags(const Job& job, Count node_gpus, Warnings& warnings);
std::string to_deepspeed_config(const Job& job, Warnings& warnings);
std::string to_nanotron_config(const Job& job, Warnings& warnings);
/// The TOML of version 0.2.
std::string to_torchtitan_config(const Job& job, Warnings& warnings);
/// The Python of version 0.5.
std::string to_torchtitan_recipe(const Job& job, Warnings& warnings);
/// The same TOML, for a job of fsdp2.
std::string fsdp2_to_torchtitan_config(const Job& job, Warnings& warnings);

}  // namespace tutti
