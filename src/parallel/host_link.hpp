#pragma once

#include "workload/builder.hpp"

namespace tutti {

/// Writes copies between a rank's device and its host, on a stream for each direction.
class HostLink {
 public:
  HostLink(Workload& workload, bool pinned)
      : to_device_(workload.add_role("host to device", std::vector<Axis>())),
        to_host_(workload.add_role("device to host", std::vector<Axis>())),
        pinned_(pinned) {}

  void to_device(BlockBuilder& block, std::string_view label, Count bytes, Slot slot = no_slot,
                 Slot after = no_slot) const {
    block.copy(label, {to_device_, slot, after, pinned_, bytes});
  }
  void to_host(BlockBuilder& block, std::string_view label, Count bytes, Slot slot = no_slot,
               Slot after = no_slot) const {
    block.copy(label, {to_host_, slot, after, pinned_, bytes});
  }

 private:
  GroupId to_device_;
  GroupId to_host_;
  bool pinned_;
};

}  // namespace tutti
