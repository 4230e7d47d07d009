#include "api/export.hpp"

#include <fmt/core.h>

#include "inputs/job_export.hpp"
#include "io/files.hpp"
#include "traces/workload_formats.hpp"

namespace tutti::api {

Export read_export(OptionReader& in, std::string_view help) {
  static const std::vector<std::string_view> formats = [] {
    std::vector<std::string_view> all(workload_export_formats().begin(), workload_export_formats().end());
    all.insert(all.end(), job_export_formats().begin(), job_export_formats().end());
    return all;
  }();
  const Given<std::size_t> chosen = in.choice({"to", "FORMAT", help}, formats);
  if (!chosen) return {};
  Export to{.format = {formats[*chosen], chosen.citation()},
            .of_job = *chosen >= workload_export_formats().size(),
            .path = std::string(in.options().text("output").value_or(""))};
  if (!to.of_job && to.path.empty()) in.refuse("to", "needs --output, the file or folder to write");
  return to;
}

Exported export_to(const Export& to, const Job& job, const std::optional<Cluster>& cluster, Warnings& warnings) {
  return {.text = export_job(job, *to.format, warnings, cluster ? cluster->gpus_per_node : usual_node_gpus)};
}

Exported export_to(const Export& to, const Workload& workload, const std::optional<Cluster>& cluster,
                   Warnings& warnings) {
  export_workload(workload, *to.format, to.path, cluster ? &*cluster : nullptr, warnings);
  return {.path = to.path};
}

Exported write_back(const FineTuning& file, const Job& job, const std::string& path, Warnings& warnings) {
  std::vector<WrittenFile> files = file.write_back(job, warnings, path.starts_with("/dev/") ? "" : path);
  for (const WrittenFile& other : std::span(files).subspan(1)) {
    write_atomically(other.name, other.text);
    warnings.add(fmt::format("wrote {} too, which the plan's file names", other.name));
  }
  return {.text = std::move(files.front().text)};
}

}  // namespace tutti::api
