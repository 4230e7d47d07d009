// The page of explain, for traces and timers.

const workerName = (worker) => (worker.rank === null ? `dp ${worker.dp}, stage ${worker.stage}` : `rank ${worker.rank}`);

// Rows are [name, cells], and a cell is { value, tip, marked } or absent. Colour shows the excess over `usual`.
function workerMap(rows, columns, columnTitle, usual) {
  const names = shortNames(rows.map(([name]) => name));
  const left = 14 + 7 * most(names.map((name) => name.length));
  const [width, height] = [Math.min(90, (1010 - left) / columns.length), Math.max(5, Math.min(30, 420 / rows.length))];
  const top = Math.max(1.25, most(rows.flatMap(([, cells]) => cells.map((cell) => (cell?.value ?? 0) / usual))));
  const shade = (ratio) => `fill:color-mix(in srgb, var(${ratio > 1 ? "--bad" : "--c0"}) ${Math.min(100, (100 * Math.abs(ratio - 1)) / (top - 1)).toFixed(1)}%, var(--line))`;
  const [rowStride, columnStride] = [Math.ceil(14 / height), Math.ceil(34 / width)];
  const [right, bottom] = [left + width * columns.length, 4 + height * rows.length];
  return svg("svg", { viewBox: `0 0 1120 ${Math.max(bottom + 38, 66)}`, role: "img", "aria-label": "heat map of workers" },
    rows.map(([, cells], row) => [
      row % rowStride === 0 && svg("text", { x: left - 6, y: 8 + (row + 0.5) * height, "text-anchor": "end" }, names[row]),
      cells.map((cell, column) => cell && svg("rect", { x: left + column * width, y: 4 + row * height, width: 0.96 * width, height: 0.92 * height,
        class: cell.marked && "suspect", style: shade(cell.value / usual) + (cell.marked ? ";stroke:var(--ink);stroke-width:2" : ""),
        tip: `${cell.tip}\n${seconds(cell.value)}, ${(cell.value / usual).toFixed(2)} times the median` }))]),
    columns.map((name, i) => i % columnStride === 0 && svg("text", { x: left + (i + 0.48) * width, y: bottom + 13, "text-anchor": "middle" }, name)),
    svg("text", { x: (left + right) / 2, y: bottom + 31, "text-anchor": "middle" }, columnTitle),
    [top, (1 + top) / 2, 1].map((ratio, i) => [svg("rect", { x: right + 16, y: 4 + 20 * i, width: 14, height: 14, style: shade(ratio) }),
      svg("text", { x: right + 36, y: 16 + 20 * i }, seconds(ratio * usual))]));
}

function workersCard(result) {
  const workers = result.workers.map((worker, i) => ({ ...worker, value: result.own_s[i], marked: result.suspects.includes(i),
    tip: workerName(worker) + (worker.host ? ` on ${worker.host}` : "") }));
  const usual = workers.map((worker) => worker.value).sort((a, b) => a - b)[(workers.length - 1) >> 1];
  if (!(usual > 0)) return null;
  const staged = workers.some((worker) => worker.stage > 0);
  const byWorker = () => {
    const rows = grouped(workers, (worker) => (staged ? `stage ${worker.stage}` : worker.host ?? "workers"));
    const widest = rows.reduce((a, b) => (b[1].length > a[1].length ? b : a))[1];
    const byDp = workers[0].rank === null;
    return workerMap(rows, widest.map((worker, i) => (byDp ? worker.dp : rows.length > 1 ? i : worker.rank)),
      byDp ? "dp" : rows.length === 1 ? "rank" : `rank within the ${staged ? "stage" : "host"}`, usual);
  };
  const byStep = () => {
    const rows = result.by_step.filter((row) => row.worker < workers.length);
    const steps = result.steps.slice(0, rows[0].own_s.length).map((step) => step.step);
    return workerMap(rows.map((row) => [workerName(workers[row.worker]),
      row.own_s.map((value, i) => ({ value, tip: `${workers[row.worker].tip}, step ${steps[i]}` }))]), steps, "step", usual);
  };
  return card("Workers", "What each takes for itself in a step: all but its waits for calls. Suspects are outlined.",
    switchable(workers.length > 1 ? ["mean", "step by step"] : ["step by step"], (choice) => (choice === "mean" ? byWorker() : byStep())));
}

// In the order in which they get their colours, on the bars and the timelines alike.
const exposedGroups = ({ measured, expected }) =>
  colouredGroups([measured, expected].filter(Boolean).map((time) => ({ compute: time.compute_s, exposed: time.exposed_s })));

function splitCard({ measured, expected }) {
  const paints = groupColours.filter((paint) => paint !== colour(2));
  const groups = exposedGroups({ measured, expected }).slice(0, paints.length);
  const parts = (time, idle) => [["compute", time.compute_s, colour(0)],
    ...groups.map((group, i) => [`exposed ${group}`, Object.hasOwn(time.exposed_s, group) ? time.exposed_s[group] : 0, paints[i]]),
    ["exposed in other groups", sum(Object.entries(time.exposed_s).filter(([group]) => !groups.includes(group)).map(([, value]) => value)), "var(--ink)"], ...idle];
  const host = measured.host_s ?? 0;
  const splits = [["Measured", parts(measured, [["data loader", measured.loader_s, "var(--bad)"], ["host", host, colour(7)],
    ["other idle", measured.idle_s - measured.loader_s - host, "var(--idle)"]])]];
  if (expected) splits.push(["Expected", parts(expected, [["host", expected.host_s, colour(7)], ["bubble", expected.bubble_s, "var(--idle)"]])]);
  const full = most(splits.map(([, split]) => sum(split.map(([, value]) => value))));
  const waiting = measured.waiting_s ? ` Of all that, ${seconds(measured.waiting_s)} is waiting for other workers.` : "";
  return card("Where the time goes", `The mean of the workers.${waiting}`,
    splits.map(([name, split]) => [expected && html("div", { class: "muted" }, name), splitBar(split, full), splitLegend(split)]));
}

// Both have one scale and one colour for each group.
function timelineCards(result) {
  const drawings = [result.measured_timeline, result.expected_timeline];
  const length = most(drawings.filter(Boolean).map((drawing) => drawing.ticks * drawing.tick_s));
  const streams = distinct([...exposedGroups(result), ...drawings.flatMap((drawing) => drawing?.lanes.map((lane) => lane.stream) ?? [])]);
  const workerOf = (lane) => result.workers[lane.rank] ?? { rank: lane.rank, dp: lane.rank };
  const byReplica = (lanes) => lanes.map((lane) => ({ ...lane, name: workerName(workerOf(lane)) })).sort((a, b) => workerOf(a).dp - workerOf(b).dp);
  const [measured, expected] = drawings.map((drawing, i) => drawing && { ...drawing, streams, ticks: length / drawing.tick_s,
    lanes: i === 1 && result.expected ? drawing.lanes : byReplica(drawing.lanes) });
  const drawn = distinct(measured?.lanes.map((lane) => lane.rank) ?? []).length;
  const how = result.expected ? "The predicted step of each stage's first rank."
    : `That step replayed with ${result.causes.length > 0 ? "all causes mended" : "the same work spread evenly"}. A call is drawn from when its last member arrives.`;
  return [measured && card("Measured", `Step ${result.drawn_step}${drawn < result.worker_count ? `, on ${drawn} of the ${whole(result.worker_count)} workers` : ""}.`, timeline(measured)),
    expected && card("Expected", how, timeline(expected))];
}

function explanationPage(result) {
  const { causes, shares } = result;
  const runs = known((value) => (value < 10 ? String(Number(value.toPrecision(2))) : whole(value)));
  const time = { title: "time", of: (row) => row.time_s, show: seconds };
  const expected = { title: "expected", of: (row) => row.expected_s, show: seconds, sparse: true };
  const table = (title, note, columns, rows) => rows.length > 0 && card(title, note, dataTable(columns, rows));
  const cause = (each, i) => html("p", {}, html("b", {}, `${i + 1}. ${each.finding} `),
    `${each.masked ? "Once the others are mended, mending" : "Mending"} this would save ${each.upper_bound ? "at most " : ""}${seconds(each.saving_s)} a step (${percent(each.share)}).`, html("br"), each.advice);
  return { title: `Why a step takes ${seconds(result.step_time_s)}`, notes: [
    `${result.file}: ${counted(result.worker_count, result.evidence === "timers" ? "worker" : "rank")}, ${counted(result.step_count, "step")}`, result.job, result.cluster], content: [
    figures(figure("Step time", seconds(result.step_time_s), result.expected ? `${seconds(result.expected.step_time_s)} predicted` : "the mean of the steps"),
      figure("Compute", percent(shares.compute), `${percent(shares.exposed_communication)} exposed, ${percent(shares.idle)} idle`),
      figure("Slowdown", result.slowdown.toFixed(2), result.slowdown < 1.005 ? "spreading the work evenly gains nothing" : `${seconds(result.even_step_time_s)} with the work spread evenly`),
      causes.length > 0 ? figure("With the causes mended", seconds(result.mended_step_time_s), causes.map((each) => each.kind).join(", "))
        : figure("Suspects", "none", "", "good")),
    card("Causes", "", causes.map(cause), causes.length === 0 && html("p", {}, "No worker, stage, link, data loader or pause stands out."),
      result.notes.map((note) => html("p", { class: "muted" }, note))),
    splitCard(result), workersCard(result), ...timelineCards(result),
    table("Calls", "Of a worker in a step.", [{ title: "group", of: (row) => row.group, text: true }, { title: "operation", of: (row) => row.op, text: true },
      { title: "calls", of: (row) => row.calls, show: runs }, time, expected, { title: "bytes", of: (row) => row.bytes, show: bytes, sparse: true },
      { title: "bus bandwidth", of: (row) => row.busbw_gbs, show: rate, sparse: true },
      { title: "timed from", of: (row) => (row.with_waits ? "a measured member's arrival" : "the last member's arrival"), text: true }], result.calls),
    table("Kernels", "The costliest of each kind, on a worker in a step.", [{ title: "kind", of: (row) => row.kind, text: true },
      { title: "kernel", of: (row) => row.name, text: true, show: (name) => html("span", { tip: name }, name.length > 110 ? `${name.slice(0, 109)}\u2026` : name) },
      { title: "runs", of: (row) => row.runs, show: runs }, time], result.kernels),
    table("GEMMs", "By shape, on a worker in a step.", [{ title: "m x n x k", of: (row) => row.shape, text: true }, { title: "runs", of: (row) => row.runs, show: runs },
      time, expected, { title: "rate", of: (row) => 1000 * row.tflops, show: flops }], result.gemms)] };
}
