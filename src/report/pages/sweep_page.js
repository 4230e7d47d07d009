// The page of a sweep's report.

function sweepScatter(runs) {
  const times = runs.flatMap((run) => [run.step_time_s, run.predicted_step_time_s]);
  const scale = { spell: seconds, base: most(times) > 8 * least(times) ? 10 : undefined };
  const [low, high] = [least(times), most(times)];
  return plot(axis(times, { ...scale, title: "predicted step time" }), axis(times, { ...scale, title: "measured step time" }), (atX, atY) => [
    svg("line", { x1: atX(low), y1: atY(low), x2: atX(high), y2: atY(high), style: "stroke:var(--muted);stroke-dasharray:5 4" }),
    runs.map((run) => svg("circle", { cx: atX(run.predicted_step_time_s), cy: atY(run.step_time_s), r: 5, style: `fill:${colour(0)};fill-opacity:0.75`,
      tip: `${run.id}\nmeasured ${seconds(run.step_time_s)}, predicted ${seconds(run.predicted_step_time_s)}` }))],
  { width: 1090, height: 380 });
}

function networkSweepPage(result) {
  const rows = result.runs;
  const curvesOf = (op) => grouped(rows.filter((row) => row.op === op && row.bytes > 0), (row) => row.id)
    .map(([name, its]) => ({ name, points: its.map((row) => [row.bytes, row.busbw_gbs]) }));
  const table = dataTable([
    ...[["run", "id"], ["status", "status"], ["operation", "op"]].map(([title, key]) => ({ title, of: (row) => row[key] ?? "", text: true })),
    ...[["ranks", "ranks", whole], ["size", "bytes", bytes], ["time", "time_us", micros], ["predicted", "expected_us", micros], ["bus bandwidth", "busbw_gbs", rate]]
      .map(([title, key, show]) => ({ title, of: (row) => row[key] ?? null, show }))], rows);
  return { title: result.title, notes: [result.cluster], content: [
    distinct(rows.filter((row) => row.bytes > 0).map((row) => row.op)).map((op) => card(op, "",
      curves(curvesOf(op), { title: "size", spell: bytes, base: 2 }, { title: "bus bandwidth", spell: rate, fromZero: true }))),
    card("Runs", "", table)] };
}

function sweepPage(result) {
  if (result.of_network) return networkSweepPage(result);
  const { runs } = result;
  const timed = runs.filter((run) => run.step_time_s).sort((a, b) => a.step_time_s - b.step_time_s);
  const compared = timed.filter((run) => run.predicted_step_time_s);
  const errorOf = (run) => (run.step_time_s && run.predicted_step_time_s ? run.predicted_step_time_s / run.step_time_s - 1 : null);
  // What is not the planned job's step, such as a log of another batch, must neither win nor count as an error.
  const asPlanned = (run) => run.measured !== "other";
  const shortest = timed.find(asPlanned);
  const errors = compared.filter(asPlanned).map((run) => Math.abs(errorOf(run))).sort((a, b) => a - b);
  const column = (title, key, show) => ({ title, of: (run) => run[key], show, optional: runs.every((run) => !run[key]) });
  const table = dataTable([
    { title: "run", of: (run) => run.id, text: true },
    { title: "status", of: (run) => run.status, text: true, show: (status) => html("span", { class: ["oom", "timeout", "failed"].includes(status) && "bad" }, status) },
    column("step", "step_time_s", seconds), column("predicted", "predicted_step_time_s", seconds), { title: "error", of: errorOf, show: percent },
    column("tokens/s/GPU", "tokens_per_s_per_gpu", whole), column("MFU", "mfu", percent), column("GiB", "peak_memory_gib", gibibytes),
    column("predicted GiB", "predicted_peak_memory_gib", gibibytes)], [...timed, ...runs.filter((run) => !run.step_time_s)]);
  const noteOn = (note, ids) => `${ids.length > 3 ? `${whole(ids.length)} runs` : ids.join(", ")}: ${note}.`;
  const notes = distinct(runs.map((run) => run.note).filter(Boolean)).map((note) => noteOn(note, runs.filter((run) => run.note === note).map((run) => run.id)));
  return { title: result.title, notes: [result.cluster, ...notes], content: [
    figures(figure("Runs timed", `${whole(timed.length)} of ${whole(runs.length)}`, ""),
      shortest && figure("Shortest step", seconds(shortest.step_time_s), shortest.id),
      errors.length > 0 && figure("Median error", percent((errors[(errors.length - 1) >> 1] + errors[errors.length >> 1]) / 2), "of the predicted step time")),
    compared.length > 0 && card("Predicted against measured", "Runs above the line were slower than predicted.", sweepScatter(compared)),
    card("Runs", "", table)] };
}
