#include "measure/embedding_tables.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <random>

#include "base/numbers.hpp"
#include "base/units.hpp"

namespace tutti {
namespace {

// Each look-up takes the next of so many sets of indices, so that it does not find its rows in a cache.
constexpr Count index_sets = 8;

bool is_empty(const EmbeddingBag& lookup) { return lookup.rows == 0 || lookup.width == 0 || lookup.bags == 0; }

}  // namespace

EmbeddingTables::EmbeddingTables(Device& device, std::span<const Kernel> kernels, Warnings& differences)
    : device_(device) {
  constexpr Count value_bytes = sizeof(float);
  Count sum_bytes = 0;
  double table_bytes = 0;
  for (const Kernel& kernel : kernels) {
    const auto* lookup = std::get_if<EmbeddingBag>(&kernel);
    if (lookup == nullptr || is_empty(*lookup)) continue;
    Table& table = tables_[{lookup->rows, lookup->width}];
    ++table.copies;
    table.most_indices = std::max({table.most_indices, lookup->indices, Count{1}});
    table_bytes += static_cast<double>(checked_product("a table's size", {lookup->rows, lookup->width, value_bytes}));
    sum_bytes = std::max(sum_bytes, checked_product("a look-up's size", {lookup->bags, lookup->width, value_bytes}));
  }
  if (tables_.empty()) return;
  sums_ = device.allocate(sum_bytes, "a look-up's result");
  const double kept = std::min(1.0, static_cast<double>(device.available_bytes()) / 2 / table_bytes);
  if (kept < 1) {
    differences.add(fmt::format("the embedding tables need {}, over half the free memory, and keep {} of their rows",
                                human_bytes(table_bytes), percent(kept)));
  }
  std::mt19937_64 random(1);
  for (auto& [shape, table] : tables_) {
    table.rows = std::max<Count>(1, static_cast<Count>(static_cast<double>(shape.first) * kept));
    table.values = device.allocate(table.copies * table.rows * shape.second * value_bytes, "the embedding tables");
    table.indices = device.allocate(index_sets * table.most_indices * bytes_of(DType::int64), "a look-up's indices");
    std::vector<std::int64_t> rows(index_sets * table.most_indices);
    std::uniform_int_distribution<std::int64_t> any_row(0, table.rows - 1);
    std::ranges::generate(rows, [&] { return any_row(random); });
    device.upload(table.indices.data(), rows.data(), table.indices.bytes());
  }
}

void EmbeddingTables::look_up(const EmbeddingBag& lookup) {
  if (is_empty(lookup)) return;
  Table& table = tables_.at({lookup.rows, lookup.width});
  const Count turn = table.lookups++;
  const auto* values =
      reinterpret_cast<const float*>(table.values.data()) + turn % table.copies * table.rows * lookup.width;
  const auto* indices = reinterpret_cast<const std::int64_t*>(table.indices.data()) +
                        turn / table.copies % index_sets * table.most_indices;
  auto* sums = reinterpret_cast<float*>(sums_.data());
  // The device takes bags of one size, so those with one index more go first.
  const Count size = lookup.indices / lookup.bags;
  const Count larger = lookup.indices % lookup.bags;
  if (larger > 0) device_.embedding_lookup({table.rows, lookup.width, larger, size + 1}, values, indices, sums);
  device_.embedding_lookup({table.rows, lookup.width, lookup.bags - larger, size}, values,
                           indices + larger * (size + 1), sums + larger * lookup.width);
}

}  // namespace tutti
