#include "traces/pytorch/kineto_calls.hpp"

#include <algorithm>
#include <utility>

#include "traces/pytorch/c10d.hpp"

namespace tutti::pytorch {
namespace {

template <typename Events>
void sort_by_start(Events& events) {
  // An enclosing event comes before what starts with it.
  std::sort(events.begin(), events.end(), [](const auto& a, const auto& b) {
    return a.time.start_s != b.time.start_s ? a.time.start_s < b.time.start_s : a.time.end_s > b.time.end_s;
  });
}

class CallJoiner {
 public:
  CallJoiner(CallSigns signs, double origin_s, RankTrace& part)
      : signs_(std::move(signs)), origin_s_(origin_s), part_(part) {}

  std::deque<TimedCall> join() {
    if (signs_.records.empty()) signs_.records = std::move(signs_.kernel_records);
    signs_.kernel_records = {};
    if (signs_.records.empty() && signs_.operators.empty()) launch_annotations();
    const bool operators_count = signs_.has_gloo || signs_.records.empty();
    if (!operators_count) signs_.annotations = {};
    sort_by_start(signs_.records);
    sort_by_start(signs_.operators);
    sort_by_start(signs_.annotations);
    std::sort(signs_.nccl_kernels.begin(), signs_.nccl_kernels.end(),
              [](const Run& a, const Run& b) { return a.id < b.id; });

    std::deque<TimedCall> calls;
    GroupGuesser groups(part_);
    while (!signs_.records.empty() || !signs_.operators.empty()) {
      if (signs_.operators.empty() ||
          (!signs_.records.empty() && signs_.records.front().time.start_s < signs_.operators.front().time.start_s)) {
        take_next_record(calls);
        continue;
      }
      const Launch launch = signs_.operators.front();
      signs_.operators.pop_front();
      if (signs_.records.empty() || signs_.records.front().time.start_s > launch.time.end_s) {
        if (operators_count) calls.push_back(timed_operator(launch, groups));
      } else if (TraceEntry& call = signs_.records.front().call; call.peer_is == TraceEntry::Peer::unknown) {
        call.peer_is = launch.call.peer_is;
        call.peer = launch.call.peer;
      }
    }
    return calls;
  }

 private:
  const Run* kernel_of(Count id) const {
    const auto found = std::partition_point(signs_.nccl_kernels.begin(), signs_.nccl_kernels.end(),
                                            [&](const Run& run) { return run.id < id; });
    return id != unlisted && found != signs_.nccl_kernels.end() && found->id == id ? &*found : nullptr;
  }

  /// The first free annotation after the launch that is of its operation, and if possible of its size.
  Run* annotation_of(const Launch& launch) {
    constexpr int searched = 16;  // More than a back end has threads to reorder them with.
    while (!signs_.annotations.empty() &&
           (signs_.annotations.front().taken || signs_.annotations.front().time.start_s < launch.time.start_s)) {
      signs_.annotations.pop_front();
    }
    Run* best = nullptr;
    for (auto run = signs_.annotations.begin();
         run != signs_.annotations.end() && run - signs_.annotations.begin() < searched; ++run) {
      const bool as_gloo_does = launch.call.op == Collective::reduce_scatter && run->op == Collective::all_reduce;
      if (run->taken || (run->op != launch.call.op && !as_gloo_does)) continue;
      if (run->elems == launch.call.in_elems) return &*run;
      if (best == nullptr) best = &*run;
    }
    return best;
  }

  TimedCall timed(const Launch& launch, const Run* run) const {
    TimedCall result{launch.call, launch.time.start_s, run != nullptr ? run->time.start_s : launch.time.start_s};
    if (run != nullptr) result.call.seconds = run->time.end_s - run->time.start_s;
    result.call.start_s = origin_s_ + result.start_s;
    return result;
  }

  TimedCall timed_operator(Launch launch, GroupGuesser& groups) {
    Run* annotation = annotation_of(launch);
    if (annotation != nullptr) annotation->taken = true;
    if (!launch.typed && annotation != nullptr && annotation->dtype) {
      launch.call.dtype = *annotation->dtype;
      if (launch.call.in_elems == unlisted && launch.call.out_elems == unlisted)
        launch.call.in_elems = annotation->elems;
    } else if (!launch.typed) {
      launch.call.in_elems = launch.call.out_elems = unlisted;
    }
    launch.call.group = groups.group_of(launch.call);
    const Run* kernel = kernel_of(annotation != nullptr ? annotation->id : launch.id);
    const bool lasts = annotation != nullptr && !annotation->only_launches;
    return timed(launch, kernel == nullptr && lasts ? annotation : kernel);
  }

  /// Old traces have no c10d:: operators, so the back end's annotations are the only sign of a call.
  void launch_annotations() {
    for (const Run& run : signs_.annotations) {
      const TraceEntry call{.op = run.op, .label = part_.keep(name_of(run.op))};
      signs_.operators.push_back({call, run.time, run.id, run.op == Collective::barrier});
    }
  }

  void take_next_record(std::deque<TimedCall>& calls) {
    const Launch record = signs_.records.front();
    signs_.records.pop_front();
    const Run* kernel = kernel_of(record.id);
    // A barrier records the all-reduce that carries it out too.
    if (record.call.op == Collective::barrier && !signs_.records.empty() &&
        signs_.records.front().time.end_s <= record.time.end_s) {
      kernel = kernel_of(signs_.records.front().id);
      signs_.records.pop_front();
    }
    calls.push_back(timed(record, kernel));
  }

  CallSigns signs_;
  double origin_s_;
  RankTrace& part_;
};

}  // namespace

std::deque<TimedCall> joined_calls(CallSigns signs, double origin_s, RankTrace& part) {
  return CallJoiner(std::move(signs), origin_s, part).join();
}

}  // namespace tutti::pytorch
