#include "report/grad_reduce_report.hpp"

#include <fmt/core.h>

#include <ostream>

#include "base/units.hpp"
#include "report/run_setting.hpp"
#include "report/table.hpp"
#include "results/setting_file.hpp"

namespace tutti {
namespace {

constexpr int grad_reduce_version = 1;

std::string bucket_cap_text(Count bytes) { return bytes == 0 ? "no cap" : human_bytes(static_cast<double>(bytes)); }

Value grad_reduce_value(const GradReduceResult& result) {
  Value results = Value::Array();
  const auto add = [&](std::string_view method, const GradReduceTiming& timing) {
    results.push_back(Value::object({{"method", method},
                                     {"bucket_bytes", timing.bucket_bytes},
                                     {"buckets", timing.buckets},
                                     {"time_us", timing.seconds.median * 1e6},
                                     {"min_us", timing.seconds.min * 1e6},
                                     {"max_us", timing.seconds.max * 1e6},
                                     {"speedup", result.baseline.seconds.median / timing.seconds.median},
                                     {"wrong", timing.wrong}}));
  };
  add("concatenate", result.baseline);
  for (const GradReduceTiming& timing : result.reducer) add("tutti", timing);

  Value data = result_header("grad-reduce", grad_reduce_version, result.setting);
  data.set("model", result.model);
  data.set("tensors", result.tensors);
  data.set("bytes", result.bytes);
  data.set("dtype", name_of(result.dtype));
  data.set("cast", name_of(result.wire));
  data.set("presum", result.presum);
  data.set("shared_memory", result.shared_memory);
  data.set("iterations", result.iterations);
  data.set("results", std::move(results));
  data.set("recommended_bucket_bytes", result.error.empty() ? Value(recommended_bucket_bytes(result)) : Value());
  if (!result.error.empty()) data.set("error", result.error);
  return data;
}

void print_grad_reduce(const Value& data, std::ostream& out) {
  print_wrapped(out, fmt::format("Averaging {} gradients, {} of {}, sent as {}",
                                 with_commas(data.at("tensors").as_count()), human_bytes(data.at("bytes").as_number()),
                                 data.at("dtype").as_string(), data.at("cast").as_string()));
  print_wrapped(out, describe(read_run_setting(data)), "  ");
  Table table({"method", "bucket", "buckets", "median", "least", "most", "speed-up", "wrong"});
  for (const Value& row : data.at("results").as_array()) {
    const auto time = [&](std::string_view key) { return human_seconds(row.at(key).as_number() / 1e6); };
    const std::string& method = row.at("method").as_string();
    table.add_row({method == "tutti" ? method : "concatenate, reduce, slice",
                   bucket_cap_text(row.at("bucket_bytes").as_count()), with_commas(row.at("buckets").as_count()),
                   time("time_us"), time("min_us"), time("max_us"),
                   fmt::format("{:.2f}", row.at("speedup").as_number()), with_commas(row.at("wrong").as_count())});
  }
  table.print(out << '\n');
  if (const Value* error = data.find("error")) return print_early_end(out, error->as_string());
  const Count recommended = data.at("recommended_bucket_bytes").as_count();
  const std::string_view reason =
      recommended == 0
          ? "Every cap that was tried is over 5% slower."
          : "It is the smallest within 5% of the fastest, and smaller buckets start sooner in the backward pass.";
  print_wrapped(out << '\n', fmt::format("Recommended bucket size: {}. {}", bucket_cap_text(recommended), reason));
}

}  // namespace

Report report_of(const GradReduceResult& result) {
  const Value data = grad_reduce_value(result);
  Count wrong = result.baseline.wrong;
  for (const GradReduceTiming& timing : result.reducer) wrong += timing.wrong;
  return {.data = data,
          .views = {{"table", [data](std::ostream& out) { print_grad_reduce(data, out); }},
                    {"csv", [data](std::ostream& out) { print_objects_csv(out, data.at("results").as_array()); }}},
          .status = wrong > 0 ? 1 : 0};
}

}  // namespace tutti
