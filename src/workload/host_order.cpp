#include "workload/host_order.hpp"

namespace tutti {

const Op* CallCursor::next() {
  while (due_.empty()) {
    const Op* op = ops_.next();
    if (op == nullptr && late_.empty()) return nullptr;
    const auto* comm = op != nullptr ? std::get_if<Comm>(&op->action) : nullptr;
    const auto* wait = op != nullptr ? std::get_if<Wait>(&op->action) : nullptr;
    if (comm != nullptr) {
      if (!comm->issued_late || comm->slot == no_slot) return op;
      late_[comm->slot].push_back(op);
    } else if (op == nullptr || (wait != nullptr && late_.contains(wait->slot))) {
      due_ = std::move(late_.extract(wait != nullptr ? wait->slot : late_.begin()->first).mapped());
    }
  }
  const Op* op = due_.front();
  due_.pop_front();
  return op;
}

}  // namespace tutti
