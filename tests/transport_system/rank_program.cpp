// A command made of run_ranks alone: `rank_program SCENARIO [--NAME VALUE]...`. In each fault, the rank given by
// --culprit goes wrong after ten all-reduces.

#include <fmt/core.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "base/fail.hpp"
#include "transport/conformance.hpp"
#include "transport/ranks.hpp"

namespace tutti {
namespace {

void go_wrong(std::string_view scenario, Call& call) {
  if (scenario == "die") std::raise(SIGKILL);
  if (scenario == "freeze") std::raise(SIGSTOP);
  while (scenario == "hang") ::pause();
  if (scenario == "throw") fail<Error>("the test's error");
  if (scenario == "other_count") call.elems = 2;
  if (scenario == "other_reduction") call.reduction = ReduceOp::max;
}

void run_all_reduces(Transport& transport, std::string_view scenario, int culprit) {
  transport.on_fault([](std::string_view) {
    ::usleep(100'000);  // Long enough for a launcher that is winding up to stop passing output on.
    std::puts("results so far");
  });
  const Buffer buffer = transport.device().allocate(64, "the test");
  for (Count step = 0; step < 20 || scenario == "forever"; ++step) {
    Call call{
        .op = Collective::all_reduce, .dtype = DType::fp32, .in = buffer.data(), .out = buffer.data(), .elems = 4};
    if (step == 10 && transport.rank() == culprit) go_wrong(scenario, call);
    transport.world().run(call);
    if (scenario != "forever") continue;
    if (step == 0 && transport.rank() == 0) std::fputs("running\n", stderr);
    transport.device().delay(0.005);
  }
}

int run_scenario(const std::vector<std::string>& arguments) {
  const std::string& scenario = arguments.at(1);
  Options options;
  for (std::size_t i = 2; i + 1 < arguments.size(); i += 2) options.set(arguments[i].substr(2), arguments[i + 1]);
  std::string result;
  const RankOutcome outcome =
      run_ranks(read_options(options, read_running_options), arguments, {.posts = scenario == "conform"},
                [&](Transport& transport) {
                  if (scenario == "conform") check_conformance(transport);
                  if (scenario == "huge") check_huge_calls(transport);
                  if (scenario == "too_large") transport.device().allocate(Count{1} << 60, "the test's buffer");
                  run_all_reduces(transport, scenario, static_cast<int>(options.count("culprit", 0).value_or(1)));
                  result = fmt::format("{} on {} ranks", transport.name(), transport.size());
                });
  if (!outcome.prints) return outcome.status;
  std::puts(result.c_str());
  return scenario == "failed_check" ? 1 : 0;
}

int exit_with(const std::exception& error, int status) {
  fmt::print(stderr, "tutti: {}\n", error.what());
  return status;
}

}  // namespace
}  // namespace tutti

int main(int argc, char** argv) {
  try {
    return tutti::run_scenario({argv, argv + argc});
  } catch (const tutti::InputError& error) {
    return tutti::exit_with(error, 2);
  } catch (const tutti::UnavailableError& error) {
    return tutti::exit_with(error, 2);
  } catch (const std::exception& error) {
    return tutti::exit_with(error, 1);
  }
}
