#include "serving/load.hpp"

#include <cmath>

#include "base/numbers.hpp"

// The scheduler gives every running sequence its next token in each step, and fills what remains of the step's budget
// with pieces of prompts. A request starts once the cache has room for its whole length. In place of following each
// step, this times the few kinds of step that there are, at their mean size. docs/serving.md gives the equations.

namespace tutti {
namespace {

double as_real(Count count) { return static_cast<double>(count); }

/// A replica has a batch in each stage of its pipeline, and each batch has its own requests. This follows one batch.
class LoadModel {
 public:
  LoadModel(Engine& engine, const ServerLoad& load, Count fitting)
      : engine_(engine),
        load_(load),
        replicas_(std::min(engine.job().layout.dp, load.concurrency)),
        prompt_(as_real(load.prompt_len)),
        later_(as_real(load.output_len - 1)),
        budget_(as_real(engine.limits().step_tokens)) {
    const Count most_running = std::min(fitting, engine.limits().step_sequences);
    batches_ = std::min({engine.job().layout.pp, ceil_div(load.concurrency, replicas_), most_running});
    clients_ = std::max(1.0, as_real(load.concurrency) / as_real(replicas_ * batches_));
    room_ = as_real(most_running) / as_real(batches_);
  }

  // Requests that the cache cannot hold follow in waves.
  LoadFigures one_batch() const {
    const double clients = std::ceil(clients_);
    const double size = std::min(clients, std::floor(room_));
    const double full_waves = std::floor(clients / size);
    LoadFigures figures{.running = size * as_real(batches_)};
    double end_s = 0;
    for (const auto& [waves, requests] : {std::pair(full_waves, size), {1.0, clients - full_waves * size}}) {
      if (requests == 0) continue;
      const Arrival arrival = arrive_together(requests);
      const double steps_beside = arrival.steps * arrival.decodes / requests;
      const double decode_s = later_ > 0 ? step_s(requests * (1 - steps_beside / later_), 0) : 0;
      const double wave_s = arrival.steps * arrival.step_s + later_ * decode_s;
      const double share = waves * requests / clients;
      figures.queue_s += share * (end_s + wave_s * (waves - 1) / 2);
      figures.ttft_s += share * arrival.mean_first_s;
      if (later_ > 0) figures.tpot_s += share * std::lerp(decode_s, arrival.step_s, steps_beside / later_);
      end_s += waves * wave_s;
    }
    figures.ttft_s += figures.queue_s;
    figures.output_tokens_per_s = as_real(load_.concurrency * load_.output_len) / end_s;
    return figures;
  }

  // The batch that a request decodes in holds those of the other clients that are not waiting for their first token,
  // which in turn depends on the batch.
  LoadFigures steady() const {
    constexpr int rounds = 3;
    const double admitted = std::min(clients_, room_);
    const Arrival first = arrive_together(admitted);
    const double request_s = front_end_s(engine_.cluster());
    const double most_decodes = std::max(1.0, budget_ * later_ / (prompt_ + later_));
    LoadFigures figures;
    double decoding_share = 1;
    for (int round = 0; round < rounds; ++round) {
      const double wanted = 1 + (clients_ - 1) * decoding_share;
      const double decodes = std::min({wanted, room_, most_decodes});
      const Turn turn =
          later_ > 0 ? take_turns(decodes, std::min(wanted, room_) - 1) : Turn{.prefill_s = first.mean_first_s};
      const double decode_s = later_ * turn.step_s;
      // A request finds the others' next step under way.
      const double later_s = turn.prefill_s + (std::min(wanted, room_) > 1 ? turn.step_s : 0);
      figures.start_s = std::max(0.0, first.mean_first_s - later_s) / as_real(load_.requests);
      const double unqueued_s = request_s + later_s + figures.start_s;
      // By Little's law, a client's cycle is the clients over the rate at which requests end.
      const double cycle_s =
          std::max({unqueued_s + decode_s, clients_ / room_ * (turn.prefill_s + decode_s),
                    clients_ / most_decodes * decode_s, clients_ / admitted * first.steps * first.step_s});
      figures.ttft_s = cycle_s - decode_s;
      figures.queue_s = cycle_s - (unqueued_s + decode_s);
      figures.tpot_s = turn.step_s;
      figures.running = later_ > 0 ? decodes * as_real(batches_) : 0;
      figures.output_tokens_per_s = as_real(load_.concurrency * load_.output_len) / cycle_s;
      decoding_share = decode_s / (decode_s + unqueued_s);
    }
    return figures;
  }

 private:
  /// The steps until the last of some requests has its first token.
  struct Arrival {
    double steps = 0;
    double step_s = 0;
    double decodes = 0;  ///< In the mean of those steps.
    double mean_first_s = 0;
  };

  struct Turn {
    double step_s = 0;     ///< The mean.
    double prefill_s = 0;  ///< Of one request.
  };

  double step_s(double decodes, double prompt_tokens, double mean_prompt_tokens = 0) const {
    StepBatch step{.decodes = std::max<Count>(std::llround(decodes), prompt_tokens > 0 ? 0 : 1),
                   .context = load_.prompt_len + load_.output_len / 2};
    if (prompt_tokens > 0) step = with_prompts(step, prompt_tokens, load_.prompt_len);
    if (mean_prompt_tokens > 0)
      step.mean_tokens = std::min(step.tokens(), step.decodes + static_cast<Count>(std::ceil(mean_prompt_tokens)));
    return engine_.step_s(step, batches_);
  }

  // Those that have their first token decode beside the prompts of the rest.
  Arrival arrive_together(double requests) const {
    constexpr int rounds = 3;
    const double most_decodes = budget_ * later_ / (prompt_ + later_);
    Arrival arrival;
    double groups = 1;  // That get their first tokens together.
    for (int round = 0; round < rounds; ++round) {
      arrival.steps = std::ceil(requests * prompt_ / (budget_ - arrival.decodes));
      groups = std::min(arrival.steps, requests);
      const double span = arrival.steps * (groups - 1) / groups;
      const double steps_beside = span <= later_ ? span / 2 : later_ * (1 - later_ / span / 2) * (groups - 1) / groups;
      arrival.decodes = std::min(most_decodes, requests * steps_beside / arrival.steps);
    }
    arrival.step_s = step_s(arrival.decodes, requests * prompt_ / arrival.steps);
    arrival.mean_first_s = arrival.steps * arrival.step_s * (groups + 1) / (2 * groups);
    return arrival;
  }

  // While a request decodes, each of the others ends and brings a new prompt, in steps of its own until all steps have
  // some. Replicas that share experts step together, so all wait for a prompt of any.
  Turn take_turns(double decodes, double others) const {
    const double spare = std::max(1.0, budget_ - (decodes - 1));
    const double pieces = std::ceil(prompt_ / spare);
    const double prompts_per_step = std::min(others / later_, spare / prompt_);
    const double own_share = std::min(1.0, prompts_per_step * pieces);
    const double coupled = engine_.job().model.has_experts() ? as_real(replicas_) : 1;
    const double mixed_share =
        1 - std::pow(1 - std::max(own_share, coupled > 1 ? std::min(1.0, pieces / later_) : 0), coupled);
    const double tokens = prompt_ * std::max(1 / pieces, prompts_per_step);
    const double mean_tokens = coupled > 1 ? tokens * std::max(own_share / mixed_share, 1 / coupled) : 0;
    const double mixed_s = step_s(decodes - 1, tokens, mean_tokens);
    return {mixed_share < 1 ? std::lerp(step_s(decodes, 0), mixed_s, mixed_share) : mixed_s, pieces * mixed_s};
  }

  Engine& engine_;
  const ServerLoad& load_;
  Count replicas_;  ///< That have a request.
  Count batches_ = 1;
  double prompt_;
  double later_;  ///< A request's tokens after the first.
  double budget_;
  double clients_ = 1;  ///< This and the next are of one batch.
  double room_ = 1;
};

}  // namespace

double front_end_s(const Cluster& cluster) {
  const Constants& constants = cluster.constants;
  return constants.engine.request_ms * 1e-3 * constants.device.host_slowdown * constants.device.time_scale;
}

StepBatch with_prompts(StepBatch step, double tokens, Count prompt_len) {
  const Count whole = std::max<Count>(std::llround(tokens), 1);
  step.prompts = ceil_div(whole, prompt_len);
  step.prompt_tokens = ceil_div(whole, step.prompts);
  step.prefix = (prompt_len - step.prompt_tokens) / 2;
  return step;
}

LoadFigures predict_load(Engine& engine, const ServerLoad& load, Count fitting) {
  const LoadModel model(engine, load, fitting);
  return load.requests == 1 ? model.one_batch() : model.steady();
}

}  // namespace tutti
