#pragma once

// Shows whether a rank has lost its fabric, without calling the library that is stuck in it.

#include <string>
#include <vector>

namespace tutti {

/// How the process's TCP connections from one address of its host fare. Those that stay on the host are left out.
struct AddressState {
  std::string address;
  bool reaches_some = false;
  std::vector<std::string> unreachable;  ///< The addresses that no longer answer.
  static void fields(auto& self, auto& visit) { visit(self.address, self.reaches_some, self.unreachable); }
};

struct FabricState {
  std::vector<std::string> ports_down;  ///< "mlx5_0/1": InfiniBand and RoCE ports that were active at the start.
  std::vector<AddressState> addresses;
  static void fields(auto& self, auto& visit) { visit(self.ports_down, self.addresses); }
};

class FabricProbe {
 public:
  /// From `start` until `state` means something.
  static constexpr double seconds = 0.7;

  FabricProbe();

  /// Has the kernel send a keep-alive on each connection that the process has, whichever library made it.
  static void start();
  FabricState state() const;

 private:
  std::vector<std::string> active_at_start_;
};

}  // namespace tutti
