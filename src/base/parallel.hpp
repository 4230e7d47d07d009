#pragma once

#include <cstddef>
#include <functional>

namespace tutti {

/// Runs `work` for each index below `count`, on all the cores that this process may use. If any throw, no more are
/// started, and the one with the lowest index is thrown again once the others have ended.
void parallel_for(std::size_t count, const std::function<void(std::size_t)>& work);

}  // namespace tutti
