#include "serving/load.hpp"

#include <cmath>

#include "base/numbers.hpp"

// The scheduler gives every running sequence its next token in each step, and fills what remains of the step's budget
// with pieces of prompts. A request starts once the cache has room for its whole length. In place of following each
// step, this times the few kinds of step that there are, at their mean size. docs/serving.md gives the equations.

namespace tutti {
namespace {

double as_real(Count count) { return static_cast<double>(count); }

/// Follows one replica. Its pipeline has a step in each stage. A sequence's next token waits for its last to come out,
/// which is a round; the pieces of prompts follow each other at once.
class LoadModel {
 public:
  LoadModel(Engine& engine, const ServerLoad& load, Count fitting)
      : engine_(engine),
        load_(load),
        replicas_(as_real(std::min(engine.job().layout.dp, load.concurrency))),
        stages_(as_real(engine.job().layout.pp)),
        prompt_(as_real(load.prompt_len)),
        later_(as_real(load.output_len - 1)),
        budget_(as_real(engine.limits().step_tokens)),
        clients_(as_real(load.concurrency) / replicas_),
        room_(as_real(std::min(fitting, engine.limits().step_sequences))) {}

  // Requests that the cache cannot hold follow in waves.
  LoadFigures one_batch() const {
    const double clients = std::ceil(clients_);
    const double size = std::min(clients, room_);
    const double full_waves = std::floor(clients / size);
    LoadFigures figures{.running = size};
    double end_s = 0;
    for (const auto& [waves, requests] : {std::pair(full_waves, size), {1.0, clients - full_waves * size}}) {
      if (requests == 0) continue;
      const Arrival arrival = arrive_together(requests, replicas_ * clients_ / clients);
      const double tokens_beside = arrival.steps * arrival.decodes / requests;
      const double decode_s = later_ > 0 ? decode_round_s(requests * (1 - tokens_beside / later_), arrival.groups) : 0;
      const double wave_s = arrival.last_first_s + later_ * decode_s;
      const double share = waves * requests / clients;
      figures.queue_s += share * (end_s + wave_s * (waves - 1) / 2);
      figures.ttft_s += share * arrival.mean_first_s;
      if (later_ > 0) figures.tpot_s += share * std::lerp(decode_s, stages_ * arrival.step_s, tokens_beside / later_);
      end_s += waves * wave_s;
    }
    figures.ttft_s += figures.queue_s;
    figures.output_tokens_per_s = as_real(load_.concurrency * load_.output_len) / end_s;
    return figures;
  }

  // A request decodes beside those of the other clients that are not waiting for the first stage, which in turn depends
  // on how many those are.
  LoadFigures steady() const {
    constexpr int passes = 3;
    const double admitted = std::min(clients_, room_);
    const Arrival first = arrive_together(admitted, replicas_);
    const double request_s = front_end_s(engine_.cluster());
    const double first_requests_s = request_s + (clients_ > room_ ? one_batch().ttft_s : first.mean_first_s);
    const double most_decodes = std::max(1.0, stages_ * budget_ * later_ / (prompt_ + later_));
    LoadFigures figures;
    double decoding_share = 1;
    for (int pass = 0; pass < passes; ++pass) {
      const double wanted = 1 + (clients_ - 1) * decoding_share;
      const double decodes = std::min({wanted, room_, most_decodes});
      const Turn turn =
          later_ > 0 ? take_turns(decodes, std::min(wanted, room_) - 1) : Turn{.prefill_s = first.mean_first_s};
      const double decode_s = later_ * turn.round_s;
      // A request finds the others' next step under way.
      const double later_s = turn.prefill_s + (std::min(wanted, room_) > 1 ? turn.round_s / stages_ : 0);
      figures.start_s = std::max(0.0, first.mean_first_s - later_s) / as_real(load_.requests);
      const double unqueued_s = request_s + later_s + figures.start_s;
      // By Little's law, a client's cycle is the clients over the rate at which requests end. The clients' first
      // requests do not wait for a whole cycle, but as one batch does.
      const double queued_cycle_s =
          std::max({clients_ / room_ * (turn.prefill_s + decode_s), clients_ / most_decodes * decode_s,
                    clients_ / admitted * first.steps * first.step_s});
      figures.ttft_s =
          std::max(unqueued_s, std::lerp(queued_cycle_s - decode_s, first_requests_s, 1 / as_real(load_.requests)));
      figures.queue_s = figures.ttft_s - unqueued_s;
      figures.tpot_s = turn.round_s;
      figures.running = later_ > 0 ? decodes : 0;
      figures.output_tokens_per_s =
          as_real(load_.concurrency * load_.output_len) / std::max(queued_cycle_s, figures.ttft_s + decode_s);
      decoding_share = decode_s / (decode_s + unqueued_s - turn.drain_s);
    }
    return figures;
  }

 private:
  /// The steps until the last of some requests has its first token.
  struct Arrival {
    double steps = 0;
    double step_s = 0;   ///< From the start of one to that of the next.
    double decodes = 0;  ///< In the mean of those steps.
    double groups = 1;   ///< Of requests that get their first tokens together.
    double mean_first_s = 0;
    double last_first_s = 0;
  };

  struct Turn {
    double round_s = 0;    ///< The mean.
    double prefill_s = 0;  ///< Of one request.
    double drain_s = 0;    ///< Of that, while its last piece is in the later stages.
  };

  /// `busy` replicas run as many tokens of prompts, and the others that have requests only decode. The rest run a dummy
  /// token, if they share experts.
  StepBatch step_with(double decodes, double prompt_tokens, double busy) const {
    StepBatch step{.decodes = std::max<Count>(std::llround(decodes), prompt_tokens > 0 ? 0 : 1),
                   .context = load_.prompt_len + load_.output_len / 2};
    if (prompt_tokens == 0) return step;
    step = with_prompts(step, prompt_tokens, load_.prompt_len);
    const double all = as_real(engine_.job().layout.dp);
    if (!engine_.job().model.has_experts() || busy >= all) return step;
    const double tokens = busy * prompt_tokens + replicas_ * as_real(step.decodes) + (all - replicas_);
    step.mean_tokens = std::min(step.tokens(), static_cast<Count>(std::ceil(tokens / all)));
    return step;
  }

  /// The sequences are spread over at most so many steps.
  double decode_round_s(double decodes, double most_steps) const {
    const Count steps = std::max<Count>(std::llround(std::min({stages_, most_steps, decodes})), 1);
    return engine_.step_s(step_with(decodes / as_real(steps), 0, 0), steps);
  }

  // Those that have their first token decode beside the prompts of the rest.
  Arrival arrive_together(double requests, double busy) const {
    constexpr int passes = 3;
    const double most_decodes = budget_ * later_ / (prompt_ + later_);
    Arrival arrival;
    double& groups = arrival.groups;
    for (int pass = 0; pass < passes; ++pass) {
      arrival.steps = std::ceil(requests * prompt_ / (budget_ - arrival.decodes));
      groups = std::min(arrival.steps, requests);
      const double rounds = arrival.steps / stages_ * (groups - 1) / groups;
      const double tokens_beside =
          rounds <= later_ ? rounds / 2 : later_ * (1 - later_ / rounds / 2) * (groups - 1) / groups;
      arrival.decodes = std::min(most_decodes, requests * tokens_beside / arrival.steps);
    }
    const StepBatch step = step_with(arrival.decodes, requests * prompt_ / arrival.steps, busy);
    arrival.step_s = engine_.interval_s(step);
    const double drain_s = engine_.step_s(step) - arrival.step_s;
    arrival.mean_first_s = arrival.steps * arrival.step_s * (groups + 1) / (2 * groups) + drain_s;
    arrival.last_first_s = arrival.steps * arrival.step_s + drain_s;
    return arrival;
  }

  // While a request decodes, each of the others ends and brings a new prompt, in steps of its own until all steps have
  // some. Those prompts come in a row, which fills and drains the pipeline once. Replicas that share experts step
  // together, so all wait for a prompt of any.
  Turn take_turns(double decodes, double others) const {
    const double steps = later_ * stages_;
    const double beside = (decodes - 1) / stages_;
    const double spare = std::max(1.0, budget_ - beside);
    const double pieces = std::ceil(prompt_ / spare);
    const double prompts_per_step = std::min(others / steps, spare / prompt_);
    const double own_share = std::min(1.0, prompts_per_step * pieces + std::min(others, 1.0) * (stages_ - 1) / steps);
    const double coupled = engine_.job().model.has_experts() ? replicas_ : 1;
    const double mixed_share =
        1 - std::pow(1 - std::max(own_share, coupled > 1 ? std::min(1.0, pieces / steps) : 0), coupled);
    const double busy = coupled > 1 ? std::max(1.0, coupled * own_share / mixed_share) : 1;
    const StepBatch mixed = step_with(beside, prompt_ * std::max(1 / pieces, prompts_per_step), busy);
    const double step_s = engine_.interval_s(mixed);
    const double drain_s = engine_.step_s(mixed, std::llround(std::min(stages_, std::ceil(decodes)))) - step_s;
    return {std::lerp(mixed_share < 1 ? decode_round_s(decodes, stages_) : 0, stages_ * step_s, mixed_share),
            pieces * step_s + drain_s, drain_s};
  }

  Engine& engine_;
  const ServerLoad& load_;
  double replicas_;  ///< That have a request.
  double stages_;
  double prompt_;
  double later_;  ///< A request's tokens after the first.
  double budget_;
  double clients_;  ///< This and the next are of one replica.
  double room_;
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
