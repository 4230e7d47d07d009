#pragma once

#include <string>

namespace tutti {

inline std::string sample(const std::string& name) { return "data/formats/" + name; }

}  // namespace tutti
