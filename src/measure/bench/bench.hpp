#pragma once

#include <functional>

#include "base/warnings.hpp"
#include "measure/bench/plan.hpp"
#include "results/bench.hpp"

namespace tutti {

class Transport;

/// Whether the plan needs RankNeeds::posts.
inline bool posts_calls(const BenchPlan& plan) { return plan.beside != nullptr; }

/// Every rank calls this with the same plan, and gets the whole result. Throws InputError before anything is timed if
/// the plan does not suit the ranks or their memory. `so_far` is called before each case, with its description.
BenchResult bench(Transport& transport, const BenchPlan& plan, Warnings& warnings,
                  const std::function<void(const BenchResult&, std::string_view next)>& so_far = nullptr);

}  // namespace tutti
