#include "sweep/state.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "sweep/disk.hpp"

namespace tutti::sweep {
namespace {

Attempt read_attempt(const Value& value) {
  Attempt attempt{.batch = value.at("batch").as_string("batch"),
                  .index = value.at("index").as_count("index"),
                  .local = value.at("local").as_bool("local")};
  if (const Value* name = value.find("status")) {
    const auto status = find_status(name->to_text());
    if (!status || is_live(*status)) fail("status {} is not one that ends an attempt", name->to_text());
    attempt.diagnosis = {*status, value.at("reason").as_string("reason")};
  }
  return attempt;
}

}  // namespace

std::optional<Status> find_status(std::string_view name) {
  const auto* found = std::ranges::find(status_names, name == "fail" ? "failed" : name);  // As bench_cluster has it.
  if (found == std::end(status_names)) return std::nullopt;
  return static_cast<Status>(found - std::begin(status_names));
}

std::string Run::attempt_folder(std::size_t number) const { return fmt::format("{}/attempt-{}", folder, number); }

std::vector<std::string> run_ids(const std::string& sweep) {
  std::vector<std::string> ids = names_in(sweep);
  std::erase_if(ids, [&](const std::string& id) { return !exists(fmt::format("{}/{}/run.json", sweep, id)); });
  std::ranges::stable_sort(ids, {}, [](const std::string& id) { return id.find('-'); });  // 999 before 1000.
  return ids;
}

Run load_run(const std::string& sweep, const std::string& id) {
  Run run{.id = id, .folder = sweep + "/" + id};
  const std::string path = run.folder + "/state.json";
  const auto record = read_record(path, "sweep-state");
  if (!record) fail("{}: is missing, so it is not known whether this run has a job", path);
  try {
    for (const Value& attempt : record->at("attempts").as_array("attempts"))
      run.attempts.push_back(read_attempt(attempt));
  } catch (const InputError& error) {
    fail("{}: {}", path, error.what());
  }
  return run;
}

void save_state(const Run& run) {
  Value::Array attempts;
  for (const Attempt& attempt : run.attempts) {
    Value& value = attempts.emplace_back(
        Value::object({{"batch", attempt.batch}, {"index", attempt.index}, {"local", attempt.local}}));
    if (attempt.diagnosis)
      value.set("status", name_of(attempt.diagnosis->status)).set("reason", attempt.diagnosis->reason);
  }
  write_record(run.folder + "/state.json", "sweep-state", Value::object({{"attempts", std::move(attempts)}}));
}

}  // namespace tutti::sweep
