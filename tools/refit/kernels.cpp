#include "kernels.hpp"

#include <algorithm>
#include <iostream>
#include <map>
#include <set>

#include "base/digest.hpp"
#include "base/fail.hpp"
#include "base/units.hpp"
#include "cluster/presets.hpp"
#include "estimates.hpp"
#include "inputs/kernel_table.hpp"
#include "inputs/run_table.hpp"

namespace tutti::refit {
namespace {

constexpr std::uint64_t shape_folds = 10;

struct TimedKernel {
  std::string id;
  std::string kind;
  std::string source;
  std::size_t model;   ///< Its place in LoneKernel::work.
  std::uint64_t fold;  ///< Of its shape, which is left out on every device at once.
  Observation observation;
};

/// How far a constant is expected to be from its prior: on all devices, on one architecture, and on one device.
struct KernelFreedom {
  std::string_view key;
  double shared = 0;
  double architecture = 0;
  double device = 0;
};

/// In the order of LoneKernel::work. A key that starts with a dot stands for that of each narrow type.
const std::array<std::vector<KernelFreedom>, std::variant_size_v<decltype(LoneKernel::work)>> kernel_freedoms{{
    {{"gemm.launch_us", 0.4, 0.4, 0.4},
     {"gemm.latency_us", 0.7, 0.7, 0.5},
     {"gemm.efficiency", 0.2, 0.15, 0.1},
     {"gemm.throttle", 0.7, 0.5, 0.4},
     {"gemm.ramp", 0.7, 0.5, 0.6},
     {"gemm.accumulate_ramp", 0.5, 0.3},
     {"gemm.padding", 0.5, 0.3},
     {"gemm.tail", 0.5, 0.4, 0.7},
     {"gemm.most_idle", 0.7, 0.7, 0.4},
     {"gemm.grouped_efficiency", 0.05, 0.07},
     {"gemm.memory_efficiency", 0.05, 0.07, 0.04},
     {"gemm.cache_share", 0.5, 0.3},
     {"gemm.blend", 0.4, 0.5, 0.6},
     {".efficiency", 0.15, 0.15, 0.05},
     {".ramp", 0.5, 0.4},
     {".latency", 0.3},
     {".cast_us", 0.5, 0.6, 0.1},
     {".cast_efficiency", 0.2, 0.2}},
    {{"attention.launch_us", 0.4, 0.4, 0.2},
     {"attention.efficiency", 0.1, 0.12, 0.04},
     {"attention.throttle", 0.7, 0.5, 0.4},
     {"attention.ramp", 0.7, 0.5, 0.2},
     {"attention.unmasked_ramp", 0.3},
     {"attention.tail", 0.5, 0.4, 0.2},
     {"attention.softmax_width", 0.5, 0.4, 0.1},
     {"attention.softmax_blend", 0.5, 0.3},
     {"attention.wide_efficiency", 0.1, 0.15},
     {"attention.blend", 0.5, 0.5},
     {"attention.backward_launch", 0.3},
     {"attention.backward_efficiency", 0.1, 0.15, 0.03},
     {"attention.backward_ramp", 0.4, 0.4},
     {"attention.backward_softmax_width", 0.5, 0.4},
     {"attention.backward_wide_efficiency", 0.05, 0.3},
     {"attention.flash2_efficiency", 0, 0.3},
     {"attention.flash2_backward_efficiency", 0, 0.1},
     {"attention.fp8_softmax", 0.1, 0.1},
     {"attention.mxfp8_softmax", 0, 0.15},
     {"attention.prefill_efficiency", 0.1, 0.15, 0.04},
     {"attention.prefill_ramp", 0.3, 0.3},
     {"attention.cache_write", 0.5, 0.5}},
    {{"decode.launch_us", 0.4, 0.4, 0.15},
     {"decode.latency_us", 1, 0.7},
     {"decode.memory_efficiency", 0.05, 0.07, 0.03},
     {"decode.efficiency", 0.2, 0.2},
     {"decode.key_ns", 0.7, 0.7, 0.1},
     {"decode.ramp", 1, 0.7},
     {"decode.blend", 0.4, 0.5},
     {"decode.fp8_launch", 0.2, 0.2},
     {"decode.fp8_memory_efficiency", 0.1, 0.1},
     {"decode.fp8_key", 0.3, 0.5},
     {"decode.latent_launch", 0.3, 0.3},
     {"decode.latent_memory_efficiency", 0.1, 0.1},
     {"decode.latent_key", 0.5, 0.5}},
    {{"experts.launch_us", 0.4, 0.4, 0.15},
     {"experts.latency_us", 1, 0.5},
     {"experts.efficiency", 0.15, 0.15, 0.05},
     {"experts.ramp", 0.7, 0.5},
     {"experts.least_rows", 0.5, 0.5, 0.1},
     {"experts.memory_efficiency", 0.05, 0.07, 0.04},
     {"experts.blend", 0.4, 0.4},
     {"experts.row_passes", 0.5, 0.4, 0.1},
     {"experts.token_passes", 0.7, 0.5},
     {"experts.routing_ns", 1, 0.5},
     {".expert_efficiency", 0.2, 0.2, 0.05},
     {".expert_ramp", 0.5, 0.4},
     {".expert_launch", 0.3, 0.3, 0.1}},
    {{"kernels.gap_us", 0.3, 0.2},
     {"kernels.norm_us", 0.4, 0.4},
     {"kernels.memory_efficiency", 0.05, 0.02},
     {"kernels.resident_share", 0.5},
     {"kernels.norm_efficiency", 0.1, 0.05, 0.2},
     {"kernels.norm_backward_efficiency", 0.15, 0.1},
     {"kernels.compiled_norm_efficiency", 0.15, 0.1},
     {"kernels.compiled_norm_backward_efficiency", 0.3, 0.15},
     {"kernels.swiglu_efficiency", 0.2, 0.1}},
    {{"deepep.dispatch_us", 0.5, 0.3},
     {"deepep.combine_us", 0.5, 0.3},
     {"deepep.dispatch_gb_per_s", 0.3, 0.15},
     {"deepep.combine_gb_per_s", 0.3, 0.15},
     {"deepep.own_copies", 0.5},
     {"deepep.token_bytes", 1},
     {"deepep.network_efficiency", 0.07},
     {"deepep.node_us", 1}},
}};

std::vector<TimedKernel> read_timed_kernels(const std::string& path, Warnings& warnings) {
  std::vector<TimedKernel> kernels;
  RowClusters clusters;
  for (const TableRow& row : read_kernel_table(path, {}, warnings)) {
    try {
      const auto time_us = row.options.number("time_us", 1e-3);
      if (!time_us) fail("time_us is missing");
      const LoneKernel kernel = kernel_of_row(row.options);
      Cluster cluster = clusters.of(row, warnings);
      if (!is_preset(cluster.device) || cluster.device.relative != cluster.device.name) {
        fail("{} has timed kernels, so it must be a preset that is its own relative", cluster.device.name);
      }
      cluster.constants = stated_constants(cluster.device);
      std::string shape;
      for (const std::string_view column : kernel_columns)
        shape += fmt::format("{},", row.options.text(column).value_or(""));
      kernels.push_back({row.id,
                         std::string(*row.options.text("kernel")),
                         std::string(row.options.text("source").value_or("unnamed")),
                         kernel.work.index(),
                         digest_of(shape) % shape_folds,
                         {.cluster = std::move(cluster),
                          .predict_s = [kernel](const Cluster& tried) { return seconds_alone(tried, kernel); },
                          .measured_s = *time_us / 1e6}});
    } catch (const InputError& error) {
      fail("{}: {}", row.where, error.what());
    }
  }
  return kernels;
}

/// From wide scopes to narrow ones, and only such as the observations are in.
std::vector<Unknown> kernel_unknowns(std::span<const KernelFreedom> freedoms,
                                     std::span<const Observation> observations) {
  std::set<std::string> architectures;
  std::set<std::string> devices;
  for (const Observation& observation : observations) {
    architectures.emplace(family_of(observation.cluster.device).lineage);
    devices.insert(observation.cluster.device.name);
  }
  std::vector<Unknown> unknowns;
  const auto add = [&](const std::set<std::string>& scopes, double KernelFreedom::* spread) {
    for (const std::string& scope : scopes) {
      for (const KernelFreedom& freedom : freedoms) {
        if (freedom.*spread == 0) continue;
        const std::vector<std::string> prefixes = freedom.key.starts_with('.')
                                                      ? std::vector<std::string>{"fp8", "fp8_block", "fp4"}
                                                      : std::vector<std::string>(1);
        for (const std::string& prefix : prefixes)
          unknowns.push_back({prefix + std::string(freedom.key), freedom.*spread, scope});
      }
    }
  };
  add({""}, &KernelFreedom::shared);
  add(architectures, &KernelFreedom::architecture);
  add(devices, &KernelFreedom::device);
  return unknowns;
}

/// Each kind of kernel has a fit of its own, which starts from those before it.
template <typename Seen>
KernelFit fit_kernels(std::span<const TimedKernel> kernels, Seen seen, std::vector<Estimate>* estimates = nullptr) {
  KernelFit fit;
  for (std::size_t model = 0; model < kernel_freedoms.size(); ++model) {
    std::vector<Observation> observations;
    std::vector<std::string> sources;
    for (const TimedKernel& kernel : kernels) {
      if (kernel.model != model || !seen(kernel)) continue;
      observations.push_back(kernel.observation);
      for (const Adjustment& earlier : fit.adjustments) earlier.apply_to(observations.back().cluster);
      sources.push_back(kernel.source);
    }
    if (observations.empty()) continue;
    std::vector<JacobianRow> jacobian;
    const Adjustment& fitted = fit.adjustments.emplace_back(
        fit_unknowns(observations, Adjustment(kernel_unknowns(kernel_freedoms[model], observations)),
                     {.noise = 0.03, .tolerance = 3e-4, .shared_jacobian = &jacobian}));
    if (estimates == nullptr) continue;
    for (Estimate& estimate : estimates_of(fitted, observations, jacobian, sources))
      estimates->push_back(std::move(estimate));
  }
  return fit;
}

double error_under(const KernelFit& fit, Observation observation, const DeviceSpec& reference) {
  fit.apply_to(observation.cluster, reference);
  return error_of(observation);
}

/// Of one row: fitted, with its shape left out, and with its device left out.
using KernelErrors = std::array<std::optional<double>, 3>;

/// Of the same lineage if there is one, and nearest in its peak rate.
const DeviceSpec& nearest_other(const DeviceSpec& device, const std::set<std::string>& names) {
  const auto distance = [&](const std::string& name) {
    const DeviceSpec& other = *find_device_preset(name);
    return std::tuple(name == device.name, family_of(other).lineage != family_of(device).lineage,
                      std::abs(other.peak_tflops - device.peak_tflops), std::abs(other.power_w - device.power_w));
  };
  return *find_device_preset(*std::ranges::min_element(names, {}, distance));
}

void leave_kernels_out(std::span<const TimedKernel> kernels, const std::set<std::string>& devices,
                       std::vector<KernelErrors>& errors) {
  for (std::uint64_t fold = 0; fold < shape_folds; ++fold) {
    const KernelFit other_shapes = fit_kernels(kernels, [&](const TimedKernel& kernel) { return kernel.fold != fold; });
    for (std::size_t i = 0; i < kernels.size(); ++i) {
      const Observation& observation = kernels[i].observation;
      if (kernels[i].fold == fold) errors[i][1] = error_under(other_shapes, observation, observation.cluster.device);
    }
  }
  for (const std::string& name : devices) {
    const auto elsewhere = [&](const TimedKernel& kernel) { return kernel.observation.cluster.device.name != name; };
    const KernelFit other_devices = fit_kernels(kernels, elsewhere);
    const DeviceSpec& relative = nearest_other(*find_device_preset(name), devices);
    for (std::size_t i = 0; i < kernels.size(); ++i) {
      if (!elsewhere(kernels[i])) errors[i][2] = error_under(other_devices, kernels[i].observation, relative);
    }
  }
}

template <typename Key>
void print_kernel_errors(std::string title, std::span<const TimedKernel> kernels, std::span<const KernelErrors> errors,
                         Key key) {
  std::map<std::string, std::array<std::vector<double>, 3>> groups;
  std::array<std::vector<double>, 3> all;
  for (std::size_t i = 0; i < kernels.size(); ++i) {
    for (std::size_t column = 0; column < all.size(); ++column) {
      if (!errors[i][column]) continue;
      groups[std::invoke(key, kernels[i])][column].push_back(*errors[i][column]);
      all[column].push_back(*errors[i][column]);
    }
  }
  Table table({std::move(title), "rows", "fitted", "p90", "shape left out", "device left out"});
  const auto add_row = [&](const std::string& name, const auto& own) {
    const auto cell = [&](std::size_t column, double share) {
      return own[column].empty() ? "" : percent(error_quantile(own[column], share));
    };
    table.add_row({name, std::to_string(own[0].size()), cell(0, 0.5), cell(0, 0.9), cell(1, 0.5), cell(2, 0.5)});
  };
  for (const auto& [name, own] : groups) add_row(name, own);
  add_row("all", all);
  table.print(std::cout);
  std::cout << '\n';
}

std::string fitted_kernels_source(std::span<const Estimate> estimates, const std::set<std::string>& devices) {
  // A later assignment wins, so scopes go from wide to narrow.
  std::map<std::pair<bool, std::string>, std::string> assignments;
  for (const Estimate& estimate : estimates) {
    assignments[{devices.contains(estimate.scope), estimate.scope}] +=
        fmt::format("{}constants.{} = {:.3g};\n", estimate.scope.empty() ? "  " : "    ", estimate.key, estimate.value);
  }
  std::string body;
  for (const auto& [place, lines] : assignments) {
    body +=
        place.second.empty() ? lines : fmt::format("  if (in_scope(\"{}\", device)) {{\n{}  }}\n", place.second, lines);
  }
  std::string names;
  for (const std::string& name : devices) names += fmt::format("      \"{}\",\n", name);
  return fmt::format(R"(// Written by scripts/refit. kernel_constants.cpp says what each constant means.

#include "cluster/presets.hpp"

// NOLINTBEGIN(modernize-use-std-numbers): a fitted value may lie near a mathematical constant.

namespace tutti {{

std::span<const std::string_view> kernel_timed_devices() {{
  // clang-format off
  static constexpr std::string_view names[] = {{
{}  }};
  // clang-format on
  return names;
}}

void set_fitted_kernels(const DeviceSpec& device, Constants& constants) {{
{}}}

}}  // namespace tutti

// NOLINTEND(modernize-use-std-numbers)
)",
                     names, body);
}

}  // namespace

void KernelFit::apply_to(Cluster& cluster, const DeviceSpec& reference) const {
  Cluster of_reference = cluster;
  of_reference.device = reference;
  of_reference.constants = stated_constants(reference);
  for (const Adjustment& adjustment : adjustments) adjustment.apply_to(of_reference);
  cluster.constants = of_reference.constants;
  scale_kernels(reference, cluster.device, cluster.constants);
}

KernelFit refit_kernels(const std::string& path, bool leave_out, Table& errors, Warnings& warnings) {
  const std::vector<TimedKernel> kernels = read_timed_kernels(path, warnings);
  std::set<std::string> devices;
  for (const TimedKernel& kernel : kernels) devices.insert(kernel.observation.cluster.device.name);

  std::vector<Estimate> estimates;
  KernelFit fit = fit_kernels(kernels, [](const TimedKernel&) { return true; }, &estimates);
  fit.source = fitted_kernels_source(estimates, devices);
  print_estimates("constant of kernels", estimates);

  std::vector<KernelErrors> own(kernels.size());
  for (std::size_t i = 0; i < kernels.size(); ++i) {
    own[i][0] = error_under(fit, kernels[i].observation, kernels[i].observation.cluster.device);
  }
  if (leave_out) leave_kernels_out(kernels, devices, own);
  print_kernel_errors("kernels", kernels, own, &TimedKernel::kind);
  print_kernel_errors("kernels on", kernels, own,
                      [](const TimedKernel& kernel) { return kernel.observation.cluster.device.name; });
  const auto text = [](std::optional<double> error) { return error ? fmt::format("{:.4f}", *error) : ""; };
  for (std::size_t i = 0; i < kernels.size(); ++i)
    errors.add_row({kernels[i].id, text(own[i][0]), text(own[i][2]), ""});
  return fit;
}

}  // namespace tutti::refit
