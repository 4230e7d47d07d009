#pragma once

#include <deque>

#include "serving/search.hpp"

namespace tutti {

/// A layout that a search tries.
struct Server {
  Engine engine;
  Count fitting = 0;  ///< Whole requests that a replica's cache holds.

  const Layout& layout() const { return engine.job().layout; }
  Count most_running() const { return std::min(fitting, engine.limits().step_sequences); }
};

/// Every valid layout that holds a sequence. Counts the others in the plan. Throws InputError if there is none.
std::deque<Server> list_servers(const ServingSearch& search, const Model& model, const Cluster& cluster,
                                ServingPlan& plan, Warnings& warnings);

}  // namespace tutti
