#pragma once

#include <memory>
#include <variant>
#include <vector>

#include "measure/calls.hpp"
#include "workload/workload.hpp"

namespace tutti {

class CostModel;
class HostWork;

/// Where an operation stands in the workload, which all ranks know.
struct OpPlace {
  BlockId block = no_block;
  std::uint32_t index = 0;
};

/// One call or one batch, ready to be issued.
struct Exchange {
  OpPlace place;  ///< Of its first call.
  const Comm* comm = nullptr;
  Communicator* group = nullptr;
  std::vector<Call> calls;
  std::size_t stream = 0;  ///< Exchanges with the same number run one after another.
  std::size_t number = 0;  ///< Among the script's exchanges.
  Footprint footprint;
  double host_s = 0;  ///< The framework's work before it.
  bool in_graph = false;
};

struct Compute {
  OpPlace place;
  const Kernel* kernel = nullptr;
  double seconds = 0;  ///< Measured or predicted; 0 if neither.
  double host_s = 0;   ///< The framework's work before it.
  bool in_graph = false;
};

using Instruction = std::variant<Exchange, Compute, Wait, Repeat>;

/// One rank's program with its groups made and its calls worked out. Repetition stays repetition.
class Script {
 public:
  /// Every rank must make its script at the same point. `costs` may be null.
  Script(Transport& transport, const Workload& workload, bool with_setup, const CostModel* costs);

  /// Without this, the host does nothing but issue.
  void add(const HostWork& work);
  double step_host_s() const { return step_host_s_; }

  BlockId root(Phase phase) const { return program_.block_of(phase); }
  const std::vector<Instruction>& block(BlockId id) const { return blocks_[id]; }
  const std::vector<Exchange*>& exchanges() const { return exchanges_; }
  const std::vector<Kernel>& kernels() const { return kernels_; }
  std::size_t streams() const { return streams_.size(); }

  /// Calls `visit` for every instruction but the repeats, which it carries out.
  void walk(BlockId id, auto&& visit) const {
    if (id == no_block) return;
    for (const Instruction& instruction : blocks_[id]) {
      const auto* repeat = std::get_if<Repeat>(&instruction);
      if (repeat == nullptr) visit(instruction);
      for (Count run = 0; repeat != nullptr && run < repeat->times; ++run) walk(repeat->block, visit);
    }
  }

 private:
  void make_groups(Transport& transport, const Workload& workload);
  void translate(const Workload& workload, BlockId id, Count rank, const CostModel* costs);
  void make_links(Transport& transport, const Workload& workload);
  std::size_t stream_of(const Exchange& exchange);

  Program program_;
  double step_host_s_ = 0;
  std::vector<std::unique_ptr<Communicator>> groups_;  ///< By GroupId, and then those of `make_links`.
  std::vector<std::vector<Instruction>> blocks_;
  std::vector<Exchange*> exchanges_;
  std::vector<Kernel> kernels_;
  std::vector<std::pair<const Communicator*, int>> streams_;
};

}  // namespace tutti
