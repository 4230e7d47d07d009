#include "job/dlrm_options.hpp"

#include "base/numbers.hpp"
#include "base/text.hpp"

namespace tutti {
namespace {

/// PARAM writes 13-512-64. A list in a job file or in Python arrives with commas.
std::optional<std::vector<Count>> parse_sizes(std::string_view text) {
  constexpr std::size_t most_sizes = 16384;
  std::vector<Count> sizes;
  for (const std::string_view piece : split(text, contains(text, "-") ? '-' : ',')) {
    const std::optional<Count> size = parse_count(trim(piece));
    if (!size || trim(piece).starts_with('0') || sizes.size() == most_sizes) return std::nullopt;
    sizes.push_back(*size);
  }
  return sizes;
}

}  // namespace

DlrmOptions read_dlrm_options(OptionReader& in) {
  static constexpr std::string_view interactions[] = {"dot", "cat"};
  constexpr Count most_width = Count{1} << 24;
  const auto sizes = [&](std::string_view name, std::string_view help, std::string_view otherwise) {
    const OptionSpec spec{.name = name, .value_name = "N-N-...", .help = help, .default_value = otherwise};
    return in.parsed(spec, parse_sizes, "must be 1 to 16,384 whole numbers above 0, joined by dashes as in 13-512-64")
        .value_or(parse_sizes(otherwise).value_or(std::vector<Count>()));
  };
  return {
      .table_rows = sizes("arch_embedding_size", "DLRM: the rows of each embedding table", "4-3-2"),
      .width = in.count({"arch_sparse_feature_size", "N", "DLRM: the width of a table's row"}, {1, most_width}, 4),
      .bottom = sizes("arch_mlp_bot", "DLRM: the bottom MLP's widths, from its input on", "4-3-2"),
      .top = sizes("arch_mlp_top", "DLRM: the top MLP's widths, after its input", "4-2-1"),
      .interaction = in.choice(
          {"arch_interaction_op", "KIND", "DLRM: how features interact, by dot product (dot) or concatenation (cat)"},
          interactions, DlrmOptions::Interaction::dot),
      .interaction_itself =
          in.toggle({"arch_interaction_itself", "", "DLRM: also take each feature's product with itself"}, false),
      .project_size = in.count(
          {"arch_project_size", "N", "DLRM: project each feature's interactions to N values; 0 for no projection"},
          {0, most_width}, 0),
      .indices_per_lookup =
          sizes("num_indices_per_lookup", "DLRM: the most rows in a sample's bag, for all tables or for each", "10"),
      .fixed_indices = in.parsed({"num_indices_per_lookup_fixed", "BOOL",
                                  "DLRM: true if every bag draws exactly --num-indices-per-lookup rows"},
                                 parse_bool, "must be true or false")
                           .value_or(false),
      .perf_debug = in.toggle({"perf_debug", "", "DLRM: add the three debugging barriers of PARAM's benchmark"}, false),
      .real_model =
          in.toggle({"real_model", "", "DLRM: use the real model's training step, not PARAM's benchmark"}, false)};
}

void refuse_dlrm_options(OptionReader& in) {
  read_dlrm_options(in);
  in.refuse_group(dlrm_option_specs(), "describes a recommendation model, and needs --framework dlrm");
}

}  // namespace tutti
