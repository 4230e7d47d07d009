#pragma once

#include <string>

#include "base/warnings.hpp"
#include "job/dlrm_options.hpp"
#include "job/job.hpp"
#include "workload/workload.hpp"

// PARAM's DLRM benchmark, and the model that it imitates. It has tables and two MLPs in place of layers, and one
// layout, so it is no `Framework` and writes its workload without a module tree.

namespace tutti::dlrm {

inline constexpr std::string_view framework_name = "dlrm";

/// Whether --framework names it.
bool is_named(const Options& options);

/// Throws InputError, for a command that needs a language model's layouts.
[[noreturn]] void refuse_search();

/// Throws InputError with all that is wrong, such as each option of a language model.
Job make_job(const Options& given, Warnings& warnings);

/// False for the flags of the two programs that change no call, time or memory, such as master_ip.
bool has_bearing(std::string_view setting);

inline const DlrmOptions& model_of(const Job& job) { return std::any_cast<const DlrmOptions&>(job.parsed_settings); }

/// The top MLP's input, which is the interaction's output.
Count interaction_width(const DlrmOptions& model);
/// The mean number of a bag's indices into a table, once repeats are dropped.
double mean_bag_size(Count rows, Count indices_per_lookup, bool fixed);

Workload make_workload(const Job& job);

/// Whether a script starts dlrm.py or dlrm_s_pytorch.py, or a file holds their flags.
bool is_script(std::string_view text);
/// The options of that command. `given` holds the flags beside --from.
Options read_script(std::string_view text, std::string_view source, const Options& given, Warnings& warnings);

}  // namespace tutti::dlrm
