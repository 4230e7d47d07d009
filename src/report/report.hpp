#pragma once

#include <functional>
#include <iosfwd>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "base/warnings.hpp"
#include "results/exported.hpp"
#include "tutti/base/value.hpp"

namespace tutti {

/// A result in each form that it has. Each kind of result has a `report_of`.
struct Report {
  struct View {
    std::string_view format;  ///< As --format names it. "table" is the default.
    std::function<void(std::ostream&)> write;
  };

  Value data;  ///< What a library call returns, and what --format json prints unless a view does.
  std::vector<View> views;
  /// What a page draws beside the members of `data`, or in their place. It may be costly, and may be null.
  std::function<Value()> page;
  int status = 0;         ///< 1 if a run or a check failed.
  bool silent = false;    ///< Another process prints the result and the warnings.
  bool exported = false;  ///< The command has itself written --output, and the report goes to standard output.
  bool is_file = false;   ///< Its table is an exported file, to which nothing may be added.

  /// Lists them under "not_modelled" in the data, and in a last line of the table. Does nothing if there are none.
  void name_omissions(std::span<const Omission> omissions);
  /// Throws InputError if it has no such form. The report must outlive what is returned.
  std::function<void(std::ostream&)> writer(std::string_view format) const;
  void write_html(const Warnings& warnings, std::ostream& out) const;
};

Report report_of(Exported exported);

template <typename... Results, typename... More>
Report report_of(std::variant<Results...> result, const More&... more) {
  return std::visit(
      [&]<typename Result>(Result& held) {
        if constexpr (std::is_same_v<Result, Exported>) {
          return report_of(std::move(held));
        } else {
          return report_of(std::move(held), more...);
        }
      },
      result);
}

}  // namespace tutti
