#pragma once

#include "base/numbers.hpp"

// What the readers refuse. docs/formats/input.md lists these for users.

namespace tutti::limits {

inline constexpr Count whole_file_bytes = 256 * mib;  ///< Of a file that is held in memory, after decompression.
inline constexpr Count streamed_bytes = mib * 1024 * 64;
inline constexpr Count compression_ratio = 500;  ///< Applies once the output has passed `ratio_free_bytes`.
inline constexpr Count ratio_free_bytes = 64 * mib;
inline constexpr Count yaml_bytes = 4 * mib;
inline constexpr Count script_bytes = 4 * mib;  ///< Of a shell script; four times this for all it expands to.
inline constexpr Count string_bytes = 64 * mib;
inline constexpr int nesting = 128;
inline constexpr Count columns = 1024;
inline constexpr Count values = 20'000'000;           ///< In one document, or one event of a trace.
inline constexpr Count aliased_bytes = 64 * mib;      ///< That YAML aliases or a pickle's references may copy.
inline constexpr Count ranks = Count{1} << 20;        ///< Of an imported workload.
inline constexpr Count call_bytes = Count{1} << 44;   ///< Of one imported call.
inline constexpr Count listed_members = 100'000'000;  ///< Of all groups in all files of one import.

}  // namespace tutti::limits
