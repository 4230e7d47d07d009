// python_call.py's baseline. Given a job's keywords as JSON, a number of batches and their size, it prints the CPU
// seconds of one call of tutti::predict in the fastest batch.

#include <fmt/core.h>

#include <algorithm>
#include <ctime>
#include <limits>
#include <string>

#include "io/json.hpp"
#include "tutti/tutti.hpp"

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  const tutti::Value keywords = tutti::parse_json(argv[1], "the keywords");
  const int calls = std::stoi(argv[3]);
  std::clock_t least = std::numeric_limits<std::clock_t>::max();
  for (int batch = std::stoi(argv[2]); batch > 0; --batch) {
    const std::clock_t start = std::clock();
    for (int call = 0; call < calls; ++call) tutti::predict(keywords);
    least = std::min(least, std::clock() - start);
  }
  fmt::print("{}\n", static_cast<double>(least) / CLOCKS_PER_SEC / calls);
}
