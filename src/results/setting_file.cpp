#include "results/setting_file.hpp"

#include "io/versioned.hpp"

namespace tutti {
namespace {

constexpr std::pair<std::string_view, double Spread::*> spread_figures[] = {{"min", &Spread::min},
                                                                            {"median", &Spread::median},
                                                                            {"p90", &Spread::p90},
                                                                            {"p99", &Spread::p99},
                                                                            {"max", &Spread::max},
                                                                            {"mean", &Spread::mean},
                                                                            {"deviation", &Spread::deviation}};

}  // namespace

Value result_header(std::string_view kind, int version, const RunSetting& setting) {
  return versioned(kind, version,
                   Value::object({{"transport", setting.transport},
                                  {"library", setting.library},
                                  {"device", setting.device},
                                  {"ranks", setting.ranks()},
                                  {"hosts", Value::array_of(setting.hosts)}}));
}

RunSetting read_run_setting(const Value& document) {
  RunSetting setting{.transport = document.at("transport").as_string("transport"),
                     .library = document.at("library").as_string("library"),
                     .device = document.at("device").as_string("device")};
  for (const Value& host : document.at("hosts").as_array("hosts")) setting.hosts.push_back(host.as_string("a host"));
  return setting;
}

Value spread_to_value(const Spread& spread) {
  Value value = Value::object({{"samples", spread.samples}});
  for (const auto& [key, figure] : spread_figures) value.set(key, spread.*figure);
  return value;
}

Spread read_spread(const Value& value) {
  Spread spread{.samples = value.at("samples").as_count("samples")};
  for (const auto& [key, figure] : spread_figures) spread.*figure = value.at(key).as_number(key);
  return spread;
}

}  // namespace tutti
