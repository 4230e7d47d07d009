#include "traces/aicb/aiob.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/place.hpp"

namespace tutti {
namespace {

double aiob_sum(const AiobTimes& times, std::string_view whole_name, std::string_view part_of_name) {
  double sum = 0;
  for (const AiobTimes::Section& section : times.sections) {
    const std::string name = lower(section.name);
    if (name == whole_name || (!part_of_name.empty() && contains(name, part_of_name))) sum += section.mean_us;
  }
  return sum;
}

}  // namespace

double AiobTimes::attention_us() const { return aiob_sum(*this, "layernorm", "atten"); }
double AiobTimes::mlp_us() const { return aiob_sum(*this, "layernorm2", "mlp"); }
double AiobTimes::embedding_us() const { return aiob_sum(*this, "emb", ""); }

AiobTimes parse_aiob_times(std::string_view text, std::string_view source) {
  AiobTimes times;
  Place opened{source};
  const auto close_section = [&] {
    if (times.sections.empty() || times.sections.back().mean_us >= 0) return;
    opened.reject(fmt::format("the section {} has no time_gpu_avg", times.sections.back().name));
  };
  for_each_line(text, source, [&](std::string_view line, const Place& place) {
    line = trim(text_before(line, "#"));
    const std::string key = lower(trim(text_before(line, ":")));
    const std::string_view value = trim(text_after(line, ":"));
    if (key.starts_with("time_gpu_")) {
      if (times.sections.empty()) place.reject("a time comes before the name of its section");
      AiobTimes::Section& section = times.sections.back();
      if (key == "time_gpu_min") section.least_us = place.amount(value, key);
      if (key == "time_gpu_avg") section.mean_us = place.amount(value, key);
      if (key == "time_gpu_max") section.most_us = place.amount(value, key);
    } else if (line.ends_with(':')) {
      close_section();
      opened = place;
      times.sections.push_back({std::string(trim(text_before(line, ":")))});
    }
  });
  close_section();
  if (times.sections.empty()) fail("{}: holds no AIOB compute times", source);
  return times;
}

}  // namespace tutti
