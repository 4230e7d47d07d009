#include "transport/conformance.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/fail.hpp"

namespace tutti {
namespace {

using Numbers = std::vector<double>;
using Op = Collective;

// Device memory that the tests fill and read as doubles.
class Array {
 public:
  Array(Device& device, DType type, const Numbers& values)
      : device_(device), type_(type), buffer_(device.allocate(std::ssize(values) * bytes_of(type), "a test")) {
    write(0, values);
  }

  std::byte* at(Count index = 0) const { return buffer_.data() + index * bytes_of(type_); }

  void write(Count index, const Numbers& values) {
    if (values.empty()) return;
    std::vector<std::byte> bytes(values.size() * bytes_of(type_));
    convert(values.data(), DType::fp64, bytes.data(), type_, std::ssize(values));
    device_.upload(at(index), bytes.data(), std::ssize(bytes));
  }

  void expect(const Numbers& wanted, const std::string& what, Count index = 0, double tolerance = 0) const {
    if (wanted.empty()) return;
    std::vector<std::byte> bytes(wanted.size() * bytes_of(type_));
    Numbers found(wanted.size());
    device_.download(bytes.data(), at(index), std::ssize(bytes));
    convert(bytes.data(), type_, found.data(), DType::fp64, std::ssize(found));
    for (std::size_t i = 0; i < found.size(); ++i) {
      if (std::abs(found[i] - wanted[i]) <= tolerance * wanted[i]) continue;
      fail<Error>("{}: element {} is {} and not {}", what, i, found[i], wanted[i]);
    }
  }

 private:
  Device& device_;
  DType type_;
  Buffer buffer_;
};

struct Case {
  Op op;
  DType dtype = DType::fp32;
  Count elems = 5;
  ReduceOp reduction = ReduceOp::sum;
  bool uneven = false;
  bool in_place = false;
  bool posted = false;
};

// Works out a collective's result from the definition, with values whose sums are exact in every type.
class Oracle {
 public:
  Oracle(const Case& given, int size) : case_(given), size_(size), root_(size / 2) {}

  int root() const { return root_; }

  // What `from` gives `to`, or the share of whichever of them the collective splits by. Some are empty.
  Count share(int from, int to) const {
    if (!case_.uneven) return case_.elems;
    return case_.elems * (((gathers() || exchanges() ? from : 0) + (gathers() ? 0 : 2 * to) + 1) % 3);
  }

  std::vector<Count> counts(int member, bool of_input) const {
    std::vector<Count> all;
    const bool split = exchanges() || (of_input ? scatters() : gathers());
    for (int i = 0; i < size_ && split && case_.uneven; ++i)
      all.push_back(of_input ? share(member, i) : share(i, member));
    return all;
  }

  Count start_in_input(int from, int to) const {
    Count start = 0;
    for (int i = 0; i < to && (scatters() || exchanges()); ++i) start += share(from, i);
    return start;
  }

  Numbers input(int member) const {
    Numbers values(scatters() || exchanges() ? start_in_input(member, size_) : share(member, member));
    for (Count i = 0; i < std::ssize(values); ++i) values[i] = value(member, i);
    return values;
  }

  Numbers output(int member) const {
    if ((case_.op == Op::reduce || case_.op == Op::gather) && member != root_) return {};
    Numbers values;
    for (int from = 0; from < size_; ++from) {
      if (!gathers() && !exchanges() && from != root_) continue;
      const Count start = start_in_input(from, member);
      for (Count i = 0; i < share(from, member); ++i)
        values.push_back(reduces(case_.op) ? reduced(start + i) : value(from, start + i));
    }
    return values;
  }

  bool gathers() const { return case_.op == Op::all_gather || case_.op == Op::gather; }
  bool scatters() const { return case_.op == Op::reduce_scatter || case_.op == Op::scatter; }
  bool is_float() const { return case_.dtype <= DType::fp8; }

 private:
  bool exchanges() const { return case_.op == Op::all_to_all; }

  double value(int member, Count index) const {
    const auto hash = static_cast<std::uint32_t>((index * 31 + Count{member} * 1009 + 7) * 2654435761U) >> 12;
    if (case_.dtype == DType::boolean) return hash % 2;
    if (reduces(case_.op) && case_.reduction == ReduceOp::prod) return 1 + hash % 2;
    return hash % (bytes_of(case_.dtype) >= 4 ? 100'000 : 4);
  }

  double reduced(Count index) const {
    double result = value(0, index);
    for (int member = 1; member < size_; ++member) {
      const double next = value(member, index);
      if (case_.reduction == ReduceOp::sum || case_.reduction == ReduceOp::avg) result += next;
      if (case_.reduction == ReduceOp::prod) result *= next;
      if (case_.reduction == ReduceOp::min) result = std::min(result, next);
      if (case_.reduction == ReduceOp::max) result = std::max(result, next);
    }
    if (case_.dtype == DType::boolean) return std::min(result, 1.0);
    if (case_.reduction != ReduceOp::avg) return result;
    return is_float() ? result / size_ : std::floor(result / size_);
  }

  Case case_;
  int size_;
  int root_;
};

void check_collective(Transport& transport, Communicator& group, const Case& given) {
  const Oracle oracle(given, group.size());
  const int me = group.rank();
  const Numbers input = oracle.input(me);
  const Numbers output = oracle.output(me);
  const std::vector<Count> in_counts = oracle.counts(me, true);
  const std::vector<Count> out_counts = oracle.counts(me, false);

  // One array holds the input and the output, apart or in place, and then an element that must stay.
  Count in_at = 0;
  Count out_at = std::ssize(input);
  if (given.in_place) {
    out_at = oracle.start_in_input(me, me);
    for (int i = 0; i < me && oracle.gathers(); ++i) in_at += oracle.share(i, me);
  }
  const Count end = std::max(in_at + std::ssize(input), out_at + std::ssize(output));
  Array array(transport.device(), given.dtype, Numbers(end + 1, 1));
  array.write(in_at, input);

  const Call call{.op = given.op,
                  .dtype = given.dtype,
                  .reduction = given.reduction,
                  .peer = oracle.root(),
                  .in = array.at(in_at),
                  .out = output.empty() ? nullptr : array.at(out_at),
                  .elems = given.uneven ? 0 : given.elems,
                  .in_counts = in_counts,
                  .out_counts = out_counts};
  given.posted ? group.post(call)->wait() : group.run(call);

  const std::string what =
      fmt::format("{} {} of {} {} on {} of {}, uneven {}, in place {}", name_of(given.op), name_of(given.reduction),
                  given.elems, name_of(given.dtype), me, group.size(), given.uneven, given.in_place);
  const bool rounds = given.reduction == ReduceOp::avg && oracle.is_float();
  array.expect(output, what, out_at, !rounds ? 0 : (bytes_of(given.dtype) >= 4 ? 1e-6 : 0.1));
  array.expect({1}, what + ", past the end", end);
  if (!given.in_place) array.expect(input, what + ", its input", in_at);
}

void check_shapes(Transport& transport, Communicator& group, Count elems) {
  for (const Op op : {Op::all_reduce, Op::all_gather, Op::reduce_scatter, Op::all_to_all, Op::broadcast, Op::reduce,
                      Op::gather, Op::scatter}) {
    for (const bool uneven : {false, true}) {
      if (uneven && (op == Op::all_reduce || op == Op::broadcast || op == Op::reduce)) continue;
      check_collective(transport, group, {.op = op, .elems = elems, .uneven = uneven, .posted = uneven});
      if (op != Op::all_to_all)
        check_collective(transport, group, {.op = op, .elems = elems, .uneven = uneven, .in_place = true});
    }
  }
  group.run({.op = Op::barrier});
}

void check_types(Transport& transport) {
  for (int number = 0; number <= static_cast<int>(DType::boolean); ++number) {
    const auto type = static_cast<DType>(number);
    check_collective(transport, transport.world(), {.op = Op::all_to_all, .dtype = type});
    if (type == DType::int16 && transport.name() == "nccl") continue;  // It refuses these, as it does in PyTorch.
    for (const ReduceOp reduction : {ReduceOp::sum, ReduceOp::prod, ReduceOp::min, ReduceOp::max, ReduceOp::avg}) {
      check_collective(transport, transport.world(), {Op::all_reduce, type, 67, reduction});
    }
    check_collective(transport, transport.world(), {Op::reduce_scatter, type, 7, ReduceOp::avg});
    check_collective(transport, transport.world(), {Op::reduce, type, 7, ReduceOp::avg});
  }
}

// Only members take part, and positions follow the list.
void check_sub_groups(Transport& transport) {
  std::vector<int> members;
  for (int rank = transport.size() - 1; rank >= 0; --rank) {
    if (rank % 2 == transport.rank() % 2) members.push_back(rank);
  }
  for (int repeat = 0; repeat <= transport.rank() % 2; ++repeat) {
    const auto group = transport.make_group(members, "alternate");
    const Array mine(transport.device(), DType::int32, {static_cast<double>(transport.rank())});
    const Array all(transport.device(), DType::int32, Numbers(members.size()));
    group->run({.op = Op::all_gather, .dtype = DType::int32, .in = mine.at(), .out = all.at(), .elems = 1});
    all.expect({members.begin(), members.end()}, "a sub-group's order");
    if (repeat == 0) check_shapes(transport, *group, 3);
  }
}

Call send_of(const Array& array, int peer, Count elems, bool buffered = false) {
  return {.op = Op::send, .dtype = DType::fp32, .buffered = buffered, .peer = peer, .in = array.at(), .elems = elems};
}

Call recv_of(const Array& array, int peer, Count elems) {
  return {.op = Op::recv, .dtype = DType::fp32, .peer = peer, .out = array.at(), .elems = elems};
}

void check_rings(Transport& transport, Count elems) {
  Communicator& world = transport.world();
  const int next = (world.rank() + 1) % world.size();
  const int previous = (world.rank() + world.size() - 1) % world.size();
  const auto filled = [&](double value) { return Array(transport.device(), DType::fp32, Numbers(elems, value)); };
  const Array first = filled(world.rank());
  const Array second = filled(world.rank() + 100);
  for (const bool posted : {false, true}) {
    const Array got[] = {filled(-1), filled(-1)};
    const Call batch[] = {send_of(first, next, elems), send_of(second, next, elems), recv_of(got[0], previous, elems),
                          recv_of(got[1], previous, elems)};
    posted ? world.post_batch(batch)->wait() : world.run_batch(batch);
    got[0].expect(Numbers(elems, previous), "a batch's first message");
    got[1].expect(Numbers(elems, previous + 100), "a batch's second message");
  }
}

void check_pairs(Transport& transport, Count elems) {
  Communicator& world = transport.world();
  const int partner = world.rank() ^ 1;
  if (partner >= world.size()) return;
  Array data(transport.device(), DType::fp32, Numbers(elems, 1));
  const Array other(transport.device(), DType::fp32, Numbers(elems, 2));
  if (world.rank() < partner) {
    world.run(send_of(data, partner, elems, true));
    data.write(0, Numbers(elems, 3));
    const Call batch[] = {send_of(other, partner, elems)};
    world.run_batch(batch);
    world.post(send_of(data, partner, elems))->wait();
  } else {
    for (const double wanted : {1, 2, 3}) {
      world.run(recv_of(other, partner, elems));
      other.expect(Numbers(elems, wanted), "buffered, batched and posted sends in their order");
    }
  }
  if (!transport.device().is_host()) return;  // NCCL runs a group's calls one after another.
  data.write(0, Numbers(elems, world.rank()));
  world.run(send_of(data, partner, elems, true));
  world.run(recv_of(data, partner, elems));
  data.expect(Numbers(elems, partner), "buffered sends that cross");
}

// The first call is held up by compute, and the second needs its result though it is of another group.
void check_posted_order(Transport& transport) {
  Device& device = transport.device();
  const auto other = transport.make_group(transport.world().members(), "other");
  const Array ones(device, DType::fp32, {1});
  const Array data(device, DType::fp32, {0});
  const Call sum{.op = Op::all_reduce, .dtype = DType::fp32, .in = data.at(), .out = data.at(), .elems = 1};
  const auto mark = device.make_event();
  mark->record();
  device.delay(transport.rank() == 0 ? 0.02 : 0);
  device.copy(data.at(), ones.at(), 4);
  const Request first[] = {transport.world().post(sum)};
  const Request second = other->post(sum, first);
  transport.synchronize();
  if (!second->ended()) fail<Error>("a posted call outlasted synchronize");
  data.expect({std::pow(transport.size(), 2)}, "a call after another group's");
  const double gap = second->start_seconds_since(*mark) - first[0]->start_seconds_since(*mark) - first[0]->seconds();
  if (gap < -1e-4) fail<Error>("a call started {} s before the one it follows had ended", -gap);
}

// Posting does not wait for the other ranks, and nothing more is needed for the call to end.
void check_overlap(Transport& transport) {
  const Array data(transport.device(), DType::fp32, Numbers(50'000, 1));
  const Call sum{.op = Op::all_reduce, .dtype = DType::fp32, .in = data.at(), .out = data.at(), .elems = 50'000};
  Request request;
  // NCCL connects its ranks inside the first calls, so this comes after calls of the same kind.
  if (transport.rank() == 0) request = transport.world().post(sum);
  transport.control().barrier();
  if (transport.rank() != 0) transport.world().post(sum)->wait_on_host();
  transport.control().barrier();
  if (request) request->wait();
  data.expect(Numbers(50'000, transport.size()), "a call beside the host");
}

void check_graphs(Transport& transport) {
  const Array data(transport.device(), DType::fp32, {1});
  const Call sum{.op = Op::all_reduce, .dtype = DType::fp32, .in = data.at(), .out = data.at(), .elems = 1};
  const auto graph = transport.capture([&] {
    transport.world().run(sum);
    transport.world().post(sum)->wait();
  });
  data.expect({1}, "a graph before its launch");
  graph->launch();
  graph->launch();
  transport.world().run(sum);
  transport.synchronize();
  data.expect({std::pow(transport.size(), 5)}, "a graph launched twice");
}

void check_control(Transport& transport) {
  Control& control = transport.control();
  const std::vector<std::string> all = control.gather(std::string(transport.rank() * std::size_t{40'000}, 'x'));
  const std::string last = control.broadcast(all.empty() ? "" : all.back());
  bool holds = control.max(transport.rank()) == transport.size() - 1 &&
               last == std::string((transport.size() - 1) * std::size_t{40'000}, 'x');
  for (std::size_t rank = 0; rank < all.size(); ++rank) holds = holds && all[rank] == std::string(rank * 40'000, 'x');
  control.agree("the library", transport.library());
  if (control.sum(2) != 2 * transport.size() || !holds) fail<Error>("the control channel gave a wrong answer");
}

}  // namespace

void check_conformance(Transport& transport) {
  check_control(transport);
  for (const Count elems : {0, 1, 1001}) {
    check_shapes(transport, transport.world(), elems);
    check_rings(transport, elems);
    check_pairs(transport, elems);
  }
  check_pairs(transport, 20'000);  // Too large for a library to buffer.
  // Shares of more than one piece of the host's reduce-scatter, of which some end early.
  check_collective(transport, transport.world(),
                   {.op = Op::reduce_scatter, .dtype = DType::fp64, .elems = 70'001, .uneven = true});
  check_types(transport);
  check_sub_groups(transport);
  check_posted_order(transport);
  check_overlap(transport);
  if (transport.has_graphs()) check_graphs(transport);
}

void check_huge_calls(Transport& transport) {
  constexpr Count elems = (Count{1} << 31) + 1000;
  Device& device = transport.device();
  Communicator& world = transport.world();
  const int size = world.size();
  const Buffer buffer = device.allocate(elems, "a huge call");
  std::byte* data = buffer.data();
  const auto expect = [&](const char* what, const auto& value_at) {
    for (Count i = elems - 1; i >= 0; i -= 999'983) {
      std::uint8_t found = 0;
      device.download(&found, data + i, 1);
      if (found != value_at(i)) fail<Error>("a huge {}: element {} is {} and not {}", what, i, found, value_at(i));
    }
  };
  const auto refill = [&] { device.fill(data, world.rank() + 1, elems); };
  const Count share = elems / size;

  refill();
  world.run({.op = Op::all_reduce, .in = data, .out = data, .elems = elems});
  expect("all_reduce", [&](Count) { return size * (size + 1) / 2; });
  refill();
  world.run({.op = Op::broadcast, .peer = size - 1, .in = data, .out = data, .elems = elems});
  expect("broadcast", [&](Count) { return size; });
  refill();
  world.run({.op = Op::all_gather, .in = data + world.rank() * share, .out = data, .elems = share});
  expect("all_gather", [&](Count i) { return i < share * size ? i / share + 1 : world.rank() + 1; });
  refill();
  world.run({.op = Op::reduce_scatter, .in = data, .out = data + world.rank() * share, .elems = share});
  expect("reduce_scatter",
         [&](Count i) { return i / share == world.rank() ? size * (size + 1) / 2 : world.rank() + 1; });
  if (size < 2 || world.rank() > 1) return;
  refill();
  world.run({.op = world.rank() == 0 ? Op::send : Op::recv,
             .peer = 1 - world.rank(),
             .in = data,
             .out = data,
             .elems = elems});
  expect("send", [](Count) { return 1; });
}

}  // namespace tutti
