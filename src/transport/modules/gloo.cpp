#include <gloo/allgather.h>
#include <gloo/allreduce.h>
#include <gloo/barrier.h>
#include <gloo/config.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/store.h>
#include <gloo/transport/tcp/device.h>
#include <gloo/transport/unbound_buffer.h>

#include <csignal>

#include "base/fail.hpp"
#include "transport/backend.hpp"

namespace tutti {
namespace {

// The watchdog keeps the deadlines, and can say more about who missed one.
constexpr std::chrono::hours never{24 * 20};

// Gloo's own errors become the transport's.
template <typename Step>
auto in_gloo(const Step& step) {
  try {
    return step();
  } catch (const gloo::Exception& error) {
    throw TransportError(error.what());
  } catch (const gloo::EnforceNotMet& error) {
    throw TransportError(error.what());
  }
}

class GlooStore final : public gloo::rendezvous::Store {
 public:
  GlooStore(tutti::Store& store, const std::string& group) : store_(store), prefix_("gloo/" + group + "/") {}

  void set(const std::string& key, const std::vector<char>& data) override {
    store_.set(prefix_ + key, {data.data(), data.size()});
  }
  std::vector<char> get(const std::string& key) override {
    const std::string value = store_.get(prefix_ + key);
    return {value.begin(), value.end()};
  }
  using gloo::rendezvous::Store::wait;
  void wait(const std::vector<std::string>& keys) override {
    for (const std::string& key : keys) get(key);
  }

 private:
  tutti::Store& store_;
  std::string prefix_;
};

class GlooChannel final : public Channel {
 public:
  explicit GlooChannel(std::shared_ptr<gloo::Context> context) : context_(std::move(context)) {}

  void exchange(std::span<const Transfer> transfers) override {
    in_gloo([&] {
      std::vector<std::unique_ptr<gloo::transport::UnboundBuffer>> buffers;
      for (const Transfer& each : transfers) {
        auto& buffer = buffers.emplace_back(context_->createUnboundBuffer(each.data, each.bytes));
        if (each.sends) buffer->send(each.peer, slot_of(each));
        if (!each.sends) buffer->recv(each.peer, slot_of(each));
      }
      for (std::size_t i = 0; i < buffers.size(); ++i)
        transfers[i].sends ? buffers[i]->waitSend() : buffers[i]->waitRecv();
    });
  }

  // Gloo's other collectives are the same sends and receives as the caller's own, or lack a form that is needed.
  bool run_natively(const Call& call) override {
    if (context_->size == 1 || call.uneven()) return false;
    if (call.op == Collective::barrier) return in_gloo([&] { return barrier(); });
    if (call.elems == 0) return false;
    if (call.op == Collective::all_gather) return in_gloo([&] { return all_gather(call); });
    if (call.op != Collective::all_reduce) return false;
    return in_gloo([&] {
      const Count bytes = bytes_of(call.dtype);
      if (bytes == 8) return all_reduce<std::uint64_t>(call);
      if (bytes == 4) return all_reduce<std::uint32_t>(call);
      return bytes == 2 ? all_reduce<std::uint16_t>(call) : all_reduce<std::uint8_t>(call);
    });
  }

 private:
  // Gloo does not tell a receiver how much came. With the size in the slot, a message of another size is never taken.
  static std::uint64_t slot_of(const Transfer& transfer) {
    constexpr std::uint64_t unused_by_gloo = std::uint64_t{0x40} << 56;
    return unused_by_gloo | (static_cast<std::uint64_t>(transfer.bytes) << 15) |
           static_cast<std::uint64_t>(transfer.tag);
  }

  bool barrier() {
    gloo::BarrierOptions options(context_);
    gloo::barrier(options);
    return true;
  }

  bool all_gather(const Call& call) {
    const Count bytes = call.elems * bytes_of(call.dtype);
    auto* in = static_cast<std::uint8_t*>(const_cast<void*>(call.in));
    auto* out = static_cast<std::uint8_t*>(call.out);
    gloo::AllgatherOptions options(context_);
    if (in != out + context_->rank * bytes) options.setInput(in, bytes);
    options.setOutput(out, bytes * context_->size);
    options.setTag(tag_of(call));
    gloo::allgather(options);
    return true;
  }

  template <typename Element>
  bool all_reduce(const Call& call) {
    gloo::AllreduceOptions options(context_);
    if (call.in != call.out) options.setInput(static_cast<Element*>(const_cast<void*>(call.in)), call.elems);
    options.setOutput(static_cast<Element*>(call.out), call.elems);
    options.setReduceFunction([&call](void* target, const void* left, const void* right, std::size_t elems) {
      combine(left, right, target, call.dtype, static_cast<Count>(elems), call.reduction);
    });
    options.setTag(tag_of(call));
    gloo::allreduce(options);
    return true;
  }

  // For the same reason: Gloo aborts the process on a message that is too long.
  static std::uint32_t tag_of(const Call& call) {
    return static_cast<std::uint32_t>(call.elems * bytes_of(call.dtype));
  }

  std::shared_ptr<gloo::Context> context_;
};

class Gloo final : public Fabric {
 public:
  Gloo(Store& store, const std::string& address, const std::string& interface) : store_(store) {
    std::signal(SIGPIPE, SIG_IGN);  // Gloo writes to the sockets of ranks that have died.
    gloo::transport::tcp::attr where;
    where.iface = interface;
    if (where.iface.empty()) where.hostname = address;
    try {
      device_ = in_gloo([&] { return gloo::transport::tcp::CreateDevice(where); });
    } catch (const TransportError& error) {
      fail("Gloo cannot listen on {}: {}", where.iface.empty() ? address : "GLOO_SOCKET_IFNAME=" + where.iface,
           error.what());
    }
  }

  std::string library() const override {
    return fmt::format("Gloo {}.{}.{}", GLOO_VERSION_MAJOR, GLOO_VERSION_MINOR, GLOO_VERSION_PATCH);
  }

  std::unique_ptr<Channel> open(const GroupSpec& group) override {
    auto context = std::make_shared<gloo::rendezvous::Context>(group.position, static_cast<int>(group.members.size()));
    context->setTimeout(never);
    GlooStore store(store_, group.key);
    in_gloo([&] { context->connectFullMesh(store, device_); });
    return std::make_unique<GlooChannel>(std::move(context));
  }

 private:
  Store& store_;
  std::shared_ptr<gloo::transport::Device> device_;
};

}  // namespace

Fabric* tutti_open_gloo(Store& store, const std::string& address, const std::string& interface) {
  return new Gloo(store, address, interface);
}

}  // namespace tutti
