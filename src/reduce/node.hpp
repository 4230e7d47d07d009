#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <vector>

#include "reduce/shared_memory.hpp"
#include "tutti/reduce/reducer.hpp"

namespace tutti {

/// Which ranks share memory.
struct RankPlaces {
  struct Place {
    int node = 0;
    int local = 0;  ///< The position among the node's ranks.
  };

  std::vector<std::vector<int>> nodes;  ///< The ranks of each, rising.
  std::vector<Place> of_rank;
  int lanes = 1;  ///< The ranks on the smallest node.
};

/// The memory that a node's ranks share, and their waits for each other.
class SharedNode {
 public:
  /// How many chunks are in flight.
  static constexpr int depth = 3;
  /// Each rank counts how often it has finished each of these.
  enum class Stage : std::uint8_t { packed, summed, voted };
  using Votes = std::array<std::int64_t, 3>;

  /// Every rank of the network takes part.
  SharedNode(Network& network, ReducerOptions options);

  const RankPlaces& places() const { return places_; }
  RankPlaces::Place here() const { return here_; }
  int size() const { return static_cast<int>(places_.nodes[here_.node].size()); }
  /// The same on every node.
  Count chunk_bytes() const { return chunk_bytes_; }

  /// Where a local rank puts its values of a chunk, and where the chunk's result goes.
  std::byte* input(int local, std::uint64_t chunk) const;
  std::byte* result(std::uint64_t chunk) const { return input(size(), chunk); }

  void publish(Stage stage, std::uint64_t count);
  /// Waits until the first `locals` ranks have published at least `count`. Throws TransportError, naming the rank, if
  /// one has died, failed or is late.
  void await(Stage stage, std::uint64_t count, int locals);

  /// The least of each vote over the node's ranks.
  Votes least(const Votes& votes);

  /// Tells those who wait for this rank that it will do no more. Only the first message counts.
  void leave(std::string_view message);
  /// From any thread: makes this rank's own waits throw.
  void cancel() { cancelled_ = true; }

 private:
  struct Cell;

  Cell& cell(int local) const;
  void sleep_until(Stage stage, std::uint32_t count, int local);

  ReducerOptions options_;
  RankPlaces places_;
  RankPlaces::Place here_;
  Count chunk_bytes_ = 0;
  bool has_core_each_ = false;
  std::shared_ptr<std::byte> memory_;
  std::vector<ProcessWatch> watches_;
  std::uint64_t ballots_ = 0;
  std::atomic<bool> cancelled_ = false;
};

}  // namespace tutti
