// The reducer for tutti.torch. Tensors arrive as addresses, so this does not depend on PyTorch's version.
//
// The progress thread takes the GIL to use the network, so whatever may wait for that thread gives the GIL up first.

#include "reducer.hpp"

#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "base/fail.hpp"
#include "reduce/device_reduce.hpp"
#include "reduce/tensor_access.hpp"

namespace nb = nanobind;

namespace tutti {
namespace {

using Address = std::uintptr_t;
using Addresses = std::vector<Address>;
using StridesByTensor = std::vector<std::pair<std::size_t, std::vector<Count>>>;
using SpecTuple = std::tuple<std::string, std::string, std::vector<Count>>;
using NameTest = std::function<bool(std::string_view)>;
using GroupTuple = std::tuple<std::vector<std::string>, std::optional<NameTest>, std::optional<std::string>>;
using DeviceCollective = std::function<void(Count, Count, Count)>;

template <typename Target = void>
Target* pointer_at(Address address) {
  return reinterpret_cast<Target*>(address);  // NOLINT(performance-no-int-to-ptr)
}

DType dtype_named(const std::string& name) {
  if (const auto type = find_dtype(name)) return *type;
  fail("{}: unknown element type", name);
}

std::vector<TensorSpec> specs_of_tuples(const std::vector<SpecTuple>& tuples) {
  std::vector<TensorSpec> specs;
  specs.reserve(tuples.size());
  for (const auto& [name, dtype, shape] : tuples) specs.push_back({name, dtype_named(dtype), shape});
  return specs;
}

ReducePlan reduce_plan_of(const std::vector<SpecTuple>& tensors, const std::vector<GroupTuple>& groups,
                          Count bucket_bytes, bool average, bool presum) {
  ReduceOptions options{.bucket_bytes = bucket_bytes, .average = average, .presum = presum};
  for (const auto& [substrings, matches, wire] : groups) {
    options.groups.push_back({substrings, matches.value_or(nullptr)});
    if (wire) options.groups.back().wire = dtype_named(*wire);
  }
  return {specs_of_tuples(tensors), options};
}

std::vector<TensorData> data_at(const Addresses& addresses, const StridesByTensor& strides) {
  std::vector<TensorData> tensors(addresses.size());
  for (std::size_t index = 0; index < tensors.size(); ++index) tensors[index].data = pointer_at(addresses[index]);
  for (const auto& [index, steps] : strides) tensors.at(index).strides = steps;
  return tensors;
}

class PythonNetwork final : public Network {
 public:
  PythonNetwork(nb::handle network, int rank, int size) : network_(network.inc_ref()), rank_(rank), size_(size) {}
  PythonNetwork(const PythonNetwork&) = delete;
  PythonNetwork& operator=(const PythonNetwork&) = delete;
  ~PythonNetwork() override {
    const nb::gil_scoped_acquire held;
    network_.dec_ref();
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  void post(std::span<const Message> sends, std::span<const Message> receives) override {
    const nb::gil_scoped_acquire held;
    call("post", views_of(sends), views_of(receives));
  }

  void wait() override {
    const nb::gil_scoped_acquire held;
    call("wait");
  }

 private:
  static nb::list views_of(std::span<const Message> messages) {
    nb::list views;
    for (const auto& [peer, bytes] : messages) {
      PyObject* view = PyMemoryView_FromMemory(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes), PyBUF_WRITE);
      views.append(nb::make_tuple(peer, nb::steal(view)));
    }
    return views;
  }

  // A Python error's text is its whole traceback, which is too much to pass on to other ranks.
  template <typename... Arguments>
  void call(const char* method, const Arguments&... arguments) {
    try {
      network_.attr(method)(arguments...);
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_Exception)) throw;
      const std::string message = nb::str(error.value()).c_str();
      if (error.matches(PyExc_TimeoutError)) throw TimeoutError(message);
      throw TransportError(message);
    }
  }

  nb::handle network_;
  int rank_;
  int size_;
};

void raise_pending_signal() {
  const nb::gil_scoped_acquire held;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

// For objects that Python destroys, and whose destructors may wait.
template <typename Object>
std::shared_ptr<Object> destroyed_without_gil(std::unique_ptr<Object> object) {
  return {object.release(), [](Object* doomed) {
            const nb::gil_scoped_release released;
            delete doomed;
          }};
}

struct PythonReduction {
  std::shared_ptr<Reduction> reduction;
};

class PythonReducer {
 public:
  PythonReducer(nb::handle network, int rank, int size, double timeout_seconds, const std::string& node) {
    auto link = std::make_unique<PythonNetwork>(network, rank, size);
    const nb::gil_scoped_release released;
    reducer_ = destroyed_without_gil(
        std::make_unique<Reducer>(std::move(link), ReducerOptions{timeout_seconds, node, raise_pending_signal}));
  }

  std::optional<std::size_t> run(const ReducePlan& plan, const Addresses& addresses, const StridesByTensor& strides) {
    const std::shared_ptr<Reducer> reducer = open();
    const nb::gil_scoped_release released;
    return reducer->run(plan, data_at(addresses, strides)).overflowed;
  }

  PythonReduction start(const ReducePlan& plan, const Addresses& addresses, const StridesByTensor& strides,
                        std::function<void()> on_end) {
    std::vector<TensorData> tensors = data_at(addresses, strides);
    check_all_tensor_data(PlanLayout::of(plan), tensors);
    auto reduction = destroyed_without_gil(std::make_unique<Reduction>(open()->start(plan, std::move(on_end))));
    for (std::size_t index = 0; index < tensors.size(); ++index) reduction->ready(index, std::move(tensors[index]));
    return {reduction};
  }

  std::vector<std::string> warnings(const ReducePlan& plan) const { return open()->warnings(plan); }

  void decline(const std::string& reason) {
    const std::shared_ptr<Reducer> reducer = open();
    const nb::gil_scoped_release released;
    reducer->decline(reason);
  }

  void close() { reducer_.reset(); }

 private:
  std::shared_ptr<Reducer> open() const {
    if (!reducer_) fail<Error>("the reducer has been closed");
    return reducer_;
  }

  std::shared_ptr<Reducer> reducer_;
};

void queue_on_device(const ReducePlan& plan, const Addresses& addresses, bool on_host, Address stream, int rank,
                     int ranks, Address scratch, Address overflow, const DeviceCollective& all_to_all,
                     const DeviceCollective& all_gather) {
  const nb::gil_scoped_release released;
  queue_device_reduction(PlanLayout::of(plan), data_at(addresses, {}),
                         {on_host ? &host_packing_kernels() : &cuda_packing_kernels(), pointer_at(stream), rank, ranks,
                          pointer_at<std::byte>(scratch), pointer_at<OverflowMark>(overflow), all_to_all, all_gather});
}

nb::list bucket_sizes(const ReducePlan& plan) {
  nb::list sizes;
  for (const ReduceBucket& bucket : PlanLayout::of(plan).buckets)
    sizes.append(nb::make_tuple(name_of(bucket.wire), bucket.elements()));
  return sizes;
}

void bind_plan(nb::module_& module) {
  nb::class_<ReducePlan>(module, "Plan")
      .def_static("reduce", reduce_plan_of)
      .def_static("broadcast", [](const std::vector<SpecTuple>& tensors,
                                  int root) { return ReducePlan::broadcast(specs_of_tuples(tensors), root); })
      .def("warnings", &ReducePlan::warnings)
      .def("buckets", bucket_sizes)
      .def("name",
           [](const ReducePlan& plan, std::size_t index) { return PlanLayout::of(plan).tensors.at(index).name; })
      .def("rounds_to_fp16", [](const ReducePlan& plan) { return PlanLayout::of(plan).rounds_to_fp16; })
      .def("device_agreement", device_agreement)
      .def("device_scratch_bytes",
           [](const ReducePlan& plan, int ranks) {
             return device_scratch_bytes(PlanLayout::of(plan), {.ranks = ranks});
           })
      .def("queue_on_device", queue_on_device)
      .def("tensor_at_mark",
           [](const ReducePlan& plan, OverflowMark mark) { return tensor_at_mark(PlanLayout::of(plan), mark); });
  module.attr("no_overflow_mark") = no_overflow_mark;
}

}  // namespace

void bind_reducer(nb::module_& module) {
  bind_plan(module);
  nb::class_<PythonReduction>(module, "Reduction").def("wait", [](const PythonReduction& self) {
    const nb::gil_scoped_release released;
    return self.reduction->wait().overflowed;
  });
  nb::class_<PythonReducer>(module, "Reducer")
      .def(nb::init<nb::handle, int, int, double, const std::string&>())
      .def("run", &PythonReducer::run)
      .def("start", &PythonReducer::start)
      .def("warnings", &PythonReducer::warnings)
      .def("decline", &PythonReducer::decline)
      .def("close", &PythonReducer::close);
}

}  // namespace tutti
