#include "frameworks/configs.hpp"

#include "base/fail.hpp"

namespace tutti {

void refuse_export(const Model& model, std::string_view format, std::string_view feature) {
  fail("{} cannot describe {}: it has {}", format, model.name == "custom" ? "this model" : model.name, feature);
}

void report_lost_feature(const Model& model, std::string_view format, std::string_view feature, Warnings& warnings) {
  if (model.options.has("layer_types") || model.residual_streams > 1) refuse_export(model, format, feature);
  warnings.add(fmt::format("{} cannot hold {}, so the file describes another model", format, feature));
}

void warn_of_lost_constants(const Model& model, const ModelConstants& written, std::string_view format,
                            Warnings& warnings) {
  for (const std::string& lost : lost_constants(model, written))
    warnings.add(fmt::format("the file describes another model: {} cannot hold {}", format, lost));
}

}  // namespace tutti
