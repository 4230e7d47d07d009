#pragma once

#include "base/option_reader.hpp"
#include "job/job.hpp"

namespace tutti {

struct ServingOptions {
  Mode mode = Mode::train;
  Count batch = 1;
  ServerLoad load;
  Given<DType> kv_dtype;
};

ServingOptions read_serving_options(OptionReader& in);

/// Notes each given option of a job that only the other kind of framework has, and what one that serves still needs.
void check_mode(OptionReader& in, std::string_view framework, bool serves);

/// Gives a job of inference its batch, its cache and its experts' layout.
void derive_serving(const ServingOptions& options, Job& job);

/// Makes the options of a job of inference from those that it would have for training.
Options as_serving_options(const Options& options, const Job& job);

/// Of a job of one step.
StepBatch step_of(const Job& job);

}  // namespace tutti
