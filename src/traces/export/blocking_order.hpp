#pragma once

#include <vector>

#include "workload/workload.hpp"

namespace tutti {

struct ListedOp {
  const Op* op = nullptr;
  std::string_view context;  ///< As in OpCursor.
};

/// A phase of each program, unrolled, for a runner that ends each call before it starts the next. A posted receive
/// moves to its wait, and a send moves later where its receiver would not come for it. Transfers among the ranks of one
/// program stay, since their order depends on the rank. Throws InputError if there is no such order.
std::vector<std::vector<ListedOp>> blocking_order(const Workload& workload, Phase phase);

/// Whether the call is a send or receive whose peer runs the same program.
bool stays_in_program(const Workload& workload, const Comm& comm, Count rank);

}  // namespace tutti
