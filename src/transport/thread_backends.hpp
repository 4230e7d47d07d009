#pragma once

#include "transport/backend.hpp"
#include "transport/threads.hpp"

namespace tutti {

/// As run_on_threads, but each rank's calls go to a back end that `open` makes on that rank's thread.
void run_backend_on_threads(const ThreadWorld& world, std::string_view name,
                            const std::function<std::unique_ptr<Backend>(int rank, Store& store)>& open,
                            const std::function<void(Transport&)>& body);

}  // namespace tutti
