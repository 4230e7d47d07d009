#include "measure/grad_reduce.hpp"

#include "base/numbers.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/on_ranks.hpp"
#include "inputs/job_source.hpp"
#include "numeric/element.hpp"
#include "report/grad_reduce_report.hpp"
#include "report/table.hpp"

namespace tutti {
namespace {

constexpr OptionSpec grad_reduce_specs[] = {
    {"dtype", "TYPE", "Of the gradients: fp32 (default), bf16 or fp16"},
    {"cast", "TYPE", "On the wire (default: the gradients' own)"},
    {"bucket_bytes", "SIZES", "The caps to try, with 0 for none (default 256K,1M,4M,16M,64M,256M,0)"},
    {"presum", "", "Sum within each node before sending", OptionSpec::Kind::toggle},
    {"shared_memory", "", "Use it within a node (default); otherwise each rank is a node", OptionSpec::Kind::toggle},
    {"iterations", "N", "Timed iterations (default 5)", OptionSpec::Kind::value, "-n"},
    {"warmups", "N", "Iterations between the checked one and those (default 1)", OptionSpec::Kind::value, "-w"},
};

DType gradient_type_option(const Options& options, std::string_view name, DType otherwise) {
  const DType type = options.dtype(name).value_or(otherwise);
  if (!is_gradient_type(type)) options.reject(name, "must be fp32, bf16 or fp16");
  return type;
}

GradReduceBench read_grad_reduce(const Options& options, const Model& model) {
  constexpr Count most_iterations = 1'000'000;
  const DType dtype = gradient_type_option(options, "dtype", DType::fp32);
  GradReduceBench bench{.tensors = gradient_specs(model, dtype),
                        .wire = gradient_type_option(options, "cast", dtype),
                        .presum = options.toggle("presum").value_or(false),
                        .shared_memory = options.toggle("shared_memory").value_or(true),
                        .warmups = options.count("warmups", 0, most_iterations).value_or(1),
                        .iterations = options.count("iterations", 1, most_iterations).value_or(5)};
  for (const std::string_view word : split(options.text("bucket_bytes").value_or("256K,1M,4M,16M,64M,256M,0"), ',')) {
    const std::optional<Count> bytes = parse_bytes(trim(word));
    if (!bytes || *bytes < 0) options.reject("bucket_bytes", "must be sizes such as 1M,25M, with 0 for no cap");
    bench.bucket_bytes.push_back(*bytes);
  }
  return bench;
}

Report report_of_grad_reduce(const Model& model, const GradReduceResult& result) {
  const Value data = grad_reduce_value(model, result);
  Count wrong = result.baseline.wrong;
  for (const GradReduceTiming& timing : result.reducer) wrong += timing.wrong;
  return {.data = data,
          .views = {{"table", [data](std::ostream& out) { print_grad_reduce(data, out); }},
                    {"csv", [data](std::ostream& out) { print_objects_csv(out, data.at("results").as_array()); }}},
          .status = wrong > 0 ? 1 : 0};
}

Report run_grad_reduce(const Options& options, Invocation& invocation) {
  const Model model = load_model(options, invocation.warnings);
  const GradReduceBench bench = read_grad_reduce(options, model);
  return report_from_ranks(options, invocation, {}, [&](Transport& transport, KeptResults& kept) {
    warn_if_crowded(transport, invocation.warnings);
    if (!transport.device().is_host() && (options.has("shared_memory") || bench.presum))
      options.reject(bench.presum ? "presum" : "shared_memory", "is for gradients in host memory, not on a GPU");
    const auto keep = [&](const GradReduceResult& so_far, std::string_view next) {
      invocation.progress(next);
      if (so_far.baseline.seconds.samples == 0) return;
      kept.keep([&, partial = so_far](std::string_view error) mutable {
        partial.error = error;
        return report_of_grad_reduce(model, partial);
      });
    };
    return report_of_grad_reduce(model, bench_grad_reduce(transport, bench, keep));
  });
}

}  // namespace

Command grad_reduce_command() {
  return {.name = "grad_reduce",
          .summary = "Time the reducer on a model's gradients against concatenate-reduce-slice",
          .example = "tutti bench grad_reduce --model gpt2 --cast bf16 --ranks 2",
          .groups = {{"Reduction", grad_reduce_specs},
                     {"Model", model_option_specs()},
                     {"Running", running_option_specs()}},
          .run = run_grad_reduce};
}

}  // namespace tutti
