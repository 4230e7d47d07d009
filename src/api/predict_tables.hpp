#pragma once

#include "api/context.hpp"
#include "inputs/run_table.hpp"
#include "results/prediction.hpp"

namespace tutti::api {

struct RunTable {
  std::vector<TableRow> rows;
  std::vector<TableRow> measured;  ///< Each device is first calibrated on its runs among these.
};

struct CollectiveTable {
  std::vector<TableRow> rows;
};

struct KernelTable {
  std::vector<TableRow> rows;
};

// A bad row keeps its reason, and does not stop the others.
RunRows predict(const RunTable& table, Context& context);
CollectiveRows predict(const CollectiveTable& table, Context& context);
KernelRows predict(const KernelTable& table, Context& context);

}  // namespace tutti::api
