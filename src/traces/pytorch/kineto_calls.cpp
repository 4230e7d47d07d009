#include "traces/pytorch/kineto_calls.hpp"

#include <algorithm>
#include <set>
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

/// Whether the last of the sorted events to start by this moment is still under way.
template <typename Events>
bool covers(const Events& events, double moment_s) {
  const auto after =
      std::ranges::partition_point(events, [&](const auto& event) { return event.time.start_s <= moment_s; });
  return after != events.begin() && after[-1].time.end_s >= moment_s;
}

class CallJoiner {
 public:
  CallJoiner(CallSigns signs, Profile& profile)
      : signs_(std::move(signs)), profile_(profile), part_(profile.part), groups_(profile.part) {}

  void join(double origin_s) {
    if (!signs_.records.empty()) signs_.kernel_records = {};
    if (!signs_.kernel_records.empty() && !signs_.has_gloo) {
      signs_.operators = {};
      signs_.annotations = {};
    }
    sort_by_start(signs_.records);
    sort_by_start(signs_.operators);
    sort_by_start(signs_.annotations);
    launch_lone_annotations();
    std::ranges::sort(signs_.kernels, {}, &KernelRun::id);
    take_launches();
    sort_by_start(signs_.kernels);
    take_other_kernels();
    std::ranges::stable_sort(profile_.calls, {}, &TimedCall::issued_s);
    for (TimedCall& timed : profile_.calls) timed.call.start_s = origin_s + timed.start_s;
  }

 private:
  /// Older versions have no c10d:: operator for some calls or for any, so that the annotation is their only sign.
  void launch_lone_annotations() {
    std::set<Collective> launched;
    for (const Launch& launch : signs_.operators) launched.insert(launch.call.op);
    if (launched.contains(Collective::reduce_scatter)) launched.insert(Collective::all_reduce);  // As Gloo does it.
    std::deque<Launch> lone;
    for (Annotation& annotation : signs_.annotations) {
      const double start_s = annotation.time.start_s;
      if (annotation.only_launches && covers(signs_.records, start_s)) annotation.taken = true;
      if (annotation.taken ||
          (annotation.only_launches ? covers(signs_.operators, start_s) : launched.contains(annotation.op)))
        continue;
      const TraceEntry call{.op = annotation.op, .label = name_of(annotation.op)};
      lone.push_back({call, annotation.time, annotation.id, annotation.op == Collective::barrier});
    }
    std::erase_if(signs_.annotations, [](const Annotation& annotation) { return annotation.taken; });
    signs_.operators.insert(signs_.operators.end(), lone.begin(), lone.end());
    sort_by_start(signs_.operators);
  }

  void take_launches() {
    while (!signs_.records.empty() || !signs_.operators.empty()) {
      if (signs_.operators.empty() ||
          (!signs_.records.empty() && signs_.records.front().time.start_s < signs_.operators.front().time.start_s)) {
        take_next_record();
        continue;
      }
      const Launch launch = signs_.operators.front();
      signs_.operators.pop_front();
      if (signs_.records.empty() || signs_.records.front().time.start_s > launch.time.end_s) {
        take_operator(launch);
      } else if (TraceEntry& call = signs_.records.front().call; call.peer_is == TraceEntry::Peer::unknown) {
        call.peer_is = launch.call.peer_is;
        call.peer = launch.call.peer;
      }
    }
    drop_annotations_before(std::numeric_limits<double>::infinity());
  }

  /// Old versions number kernels and operators apart, so an equal id counts only if the launch agrees.
  const Interval* take_kernel(Count id, Interval on_host) {
    const auto found = std::ranges::lower_bound(signs_.kernels, id, {}, &KernelRun::id);
    if (id == unlisted || found == signs_.kernels.end() || found->id != id || found->taken) return nullptr;
    const double launched_s = found->launched_s.value_or(on_host.start_s);
    found->taken = launched_s >= on_host.start_s && launched_s <= on_host.end_s;
    return found->taken ? &found->time : nullptr;
  }

  void drop_annotations_before(double moment_s) {
    for (; !signs_.annotations.empty(); signs_.annotations.pop_front()) {
      const Annotation& first = signs_.annotations.front();
      if (!first.taken && first.time.start_s >= moment_s) return;
      if (!first.taken && !first.only_launches)
        profile_.unread_calls.push_back(timed({}, first.time.start_s, &first.time));
    }
  }

  /// The first free annotation after the launch that is of its operation, and if possible of its size.
  Annotation* annotation_of(const Launch& launch) {
    constexpr int searched = 16;  // More than a back end has threads to reorder them with.
    drop_annotations_before(launch.time.start_s);
    Annotation* best = nullptr;
    for (auto run = signs_.annotations.begin();
         run != signs_.annotations.end() && run - signs_.annotations.begin() < searched; ++run) {
      const bool as_gloo_does = launch.call.op == Collective::reduce_scatter && run->op == Collective::all_reduce;
      if (run->taken || (run->op != launch.call.op && !as_gloo_does)) continue;
      if (run->only_launches && run->time.start_s > launch.time.end_s) continue;
      if (run->elems == launch.call.in_elems) return &*run;
      if (best == nullptr) best = &*run;
    }
    return best;
  }

  static TimedCall timed(const TraceEntry& call, double issued_s, const Interval* run) {
    TimedCall result{call, issued_s, run != nullptr ? run->start_s : issued_s};
    if (run != nullptr) result.call.seconds = run->end_s - run->start_s;
    return result;
  }

  void add(const Launch& launch, const Interval* run) {
    profile_.calls.push_back(timed(launch.call, launch.time.start_s, run));
    returned_s_.push_back(launch.time.end_s);
  }

  void take_operator(Launch launch) {
    Annotation* annotation = annotation_of(launch);
    if (annotation != nullptr) annotation->taken = true;
    if (!launch.typed && annotation != nullptr && annotation->dtype) {
      launch.call.dtype = *annotation->dtype;
      if (launch.call.in_elems == unlisted && launch.call.out_elems == unlisted)
        launch.call.in_elems = annotation->elems;
    } else if (!launch.typed) {
      launch.call.in_elems = launch.call.out_elems = unlisted;
    }
    launch.call.group = groups_.group_of(launch.call);
    const Interval* kernel = take_kernel(annotation != nullptr ? annotation->id : launch.id, launch.time);
    const bool lasts = annotation != nullptr && !annotation->only_launches;
    add(launch, kernel == nullptr && lasts ? &annotation->time : kernel);
  }

  void take_next_record() {
    Launch record = signs_.records.front();
    signs_.records.pop_front();
    // A barrier records the all-reduce that carries it out too.
    if (record.call.op == Collective::barrier && !signs_.records.empty() &&
        signs_.records.front().time.end_s <= record.time.end_s) {
      record.id = signs_.records.front().id;
      signs_.records.pop_front();
    }
    add(record, take_kernel(record.id, record.time));
  }

  bool lacks_kernel(const TimedCall& timed) const {
    return timed.call.seconds < 0 && part_.groups[timed.call.group].size != 1;
  }

  /// Gives a kernel to the call that launched it, or to the batch of calls that had been waiting for one.
  bool joins_by_launch(const KernelRun& run, double launched_s) {
    const auto first = profile_.calls.begin();
    auto call = std::ranges::upper_bound(first, first + std::ssize(returned_s_), launched_s, {}, &TimedCall::issued_s);
    if (call == first) return false;
    TimedCall& last = call[-1];
    const bool within = launched_s <= returned_s_[call - first - 1];
    if (last.call.seconds >= 0) {
      if (within) last.call.seconds = std::max(last.end_s(), run.time.end_s) - last.start_s;
      return within;
    }
    if (!lacks_kernel(last)) return false;
    do {
      --call;
      *call = timed(call->call, call->issued_s, &run.time);
    } while (!within && call != first && lacks_kernel(call[-1]) && call[-1].call.group == last.call.group);
    return true;
  }

  /// Without launches, kernels run in the order of their calls.
  bool joins_in_order(const KernelRun& run) {
    while (next_in_order_ < returned_s_.size() && !lacks_kernel(profile_.calls[next_in_order_])) ++next_in_order_;
    if (next_in_order_ == returned_s_.size()) return false;
    TimedCall& call = profile_.calls[next_in_order_];
    if (call.issued_s > run.time.start_s) return false;
    call = timed(call.call, call.issued_s, &run.time);
    return true;
  }

  std::optional<TraceEntry> call_of_lone_kernel(const KernelRun& run) {
    if (run.record != unlisted && !signs_.kernel_records.empty()) return signs_.kernel_records[run.record];
    if (!run.kernel.op) return std::nullopt;
    TraceEntry call{.op = *run.kernel.op, .label = run.kernel.label};
    if (run.kernel.library == CallKernel::Library::nccl) {
      call.group = groups_.group_of(call);
      return call;
    }
    call.group = part_.group("deepep");
    part_.groups[call.group].lack = "DeepEP's kernels do not name their ranks; give each group with --group deepep=0-7";
    return call;
  }

  void take_other_kernels() {
    for (const KernelRun& run : signs_.kernels) {
      if (run.taken) continue;
      if (run.kernel.library == CallKernel::Library::nccl &&
          (run.launched_s ? joins_by_launch(run, *run.launched_s) : joins_in_order(run))) {
        continue;
      }
      const std::optional<TraceEntry> call = call_of_lone_kernel(run);
      (call ? profile_.calls : profile_.unread_calls)
          .push_back(timed(call.value_or(TraceEntry()), run.launched_s.value_or(run.time.start_s), &run.time));
    }
  }

  CallSigns signs_;
  Profile& profile_;
  RankTrace& part_;
  GroupGuesser groups_;
  std::deque<double> returned_s_;  ///< When the host left each call that it made. Those are the first of the profile's.
  std::size_t next_in_order_ = 0;
};

}  // namespace

void join_calls(CallSigns signs, double origin_s, Profile& profile) {
  CallJoiner(std::move(signs), profile).join(origin_s);
}

}  // namespace tutti::pytorch
