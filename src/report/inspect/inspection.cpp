#include "report/inspect/inspection.hpp"

#include <fmt/core.h>

#include <sstream>

#include "base/units.hpp"
#include "inputs/job_file.hpp"
#include "io/json.hpp"
#include "model/layer_types.hpp"
#include "modules/counts.hpp"
#include "report/job_text.hpp"

namespace tutti {

void Inspection::add_line(std::string_view line) {
  std::ostringstream out;
  print_wrapped(out, line, "  ");
  text += out.str();
}

void Inspection::add_table(const Table& table) {
  std::ostringstream out;
  table.print(out << '\n');
  text += out.str() + '\n';
}

Inspection inspect_settings(std::string_view name, const Value& settings) {
  constexpr std::size_t widest = 50;
  Inspection result{.data = Value::object({{name, settings}}), .rows = Table({"name", "value"})};
  Table table({"", ""});
  const auto add = [&](const std::string& key, const Value& value) {
    const std::string text = value.is_array() || value.is_object() ? to_json(value, -1) : value.to_text();
    result.rows.add_row({key, text});
    // `add_layers` prints these in full.
    if (text.size() <= widest && key != "layer_types" && key != "layer_pattern") table.add_row({key, text});
  };
  for (const auto& [key, value] : settings.as_object()) {
    if (key != "set" || !value.is_object()) {
      add(key, value);
      continue;
    }
    for (const auto& [own_key, own_value] : value.as_object()) add(own_key, own_value);
  }
  result.add_table(table);
  return result;
}

void Inspection::add_layers(const Model& model) {
  const auto types = model.options.text("layer_types");
  if (!types) return;
  add_line(shape_text(model) + ".");
  for (const LayerType& type : parse_layer_types(*types, "layer_types")) add_line(spell_layer_types({&type, 1}));
  add_line(fmt::format("In the order: {}", model.options.text("layer_pattern").value_or("as listed, repeated")));
  text += '\n';
}

Inspection inspect_model(const Model& model) {
  Inspection result = inspect_settings("shape", shape_value(model));
  result.add_layers(model);
  const ModelCounts counts = count_model(model);
  const Count all = counts.parameters;
  const Count active = counts.active_parameters;
  result.data.set("parameters", all);
  result.data.set("active_parameters", active);
  result.rows.add_row({"parameters", std::to_string(all)});
  result.add_line(fmt::format(
      "{} parameters ({}){}.", with_commas(all), human_count(static_cast<double>(all)),
      active == all ? "" : fmt::format(", of which a token uses {}", human_count(static_cast<double>(active)))));
  return result;
}

Inspection inspect_compute_times(const AiobTimes& times) {
  Inspection result{.rows = Table({"section", "min_us", "avg_us", "max_us"})};
  Value::Array sections;
  for (const auto& [name, least_us, mean_us, most_us] : times.sections) {
    sections.push_back(Value::object({{"name", name}, {"min_us", least_us}, {"avg_us", mean_us}, {"max_us", most_us}}));
    result.rows.add_row({name, Value(least_us).to_text(), Value(mean_us).to_text(), Value(most_us).to_text()});
  }
  result.data = Value::object({{"attention_us", times.attention_us()},
                               {"mlp_us", times.mlp_us()},
                               {"embedding_us", times.embedding_us()},
                               {"sections", std::move(sections)}});
  result.add_table(result.rows);
  result.add_line(
      fmt::format("One layer's forward pass: attention {}, MLP {}. --compute-times puts these into a SimAI workload.",
                  human_seconds(times.attention_us() / 1e6), human_seconds(times.mlp_us() / 1e6)));
  return result;
}

}  // namespace tutti
