// python_call.py's baseline. Given a job's keywords as JSON and a number of calls, it prints the CPU seconds that
// tutti::predict takes for each.

#include <fmt/core.h>

#include <ctime>
#include <string>

#include "io/json.hpp"
#include "tutti/tutti.hpp"

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const tutti::Value keywords = tutti::parse_json(argv[1], "the keywords");
  const int calls = std::stoi(argv[2]);
  tutti::predict(keywords);
  const std::clock_t start = std::clock();
  for (int call = 0; call < calls; ++call) tutti::predict(keywords);
  fmt::print("{}\n", static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC / calls);
}
