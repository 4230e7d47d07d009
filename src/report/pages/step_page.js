// The pages of predict and replay.

function timelineCard(drawing, note) {
  if (!drawing) return null;
  return card("Timeline", drawing.every > 1 ? `${note} One rank in ${drawing.every} is drawn.` : note, timeline(drawing));
}

// `whose` follows the title where the figures could be taken for measurements.
function memoryCard(memory, whose = "") {
  if (!memory) return null;
  const each = memory.stages_per_bin;
  const columns = memory.stages.map((parts, i) =>
    ({ name: String(i * each), about: `${each > 1 ? "the fullest from " : ""}stage ${i * each}`, parts: Object.entries(parts) }));
  return card(`Memory per stage${whose}`, `On each GPU, at that stage's peak.${each > 1 ? ` A column is the fullest of ${each} stages.` : ""}`,
    stackedColumns(columns, Object.keys(memory.stages[0]),
      { x: "stage", y: { title: "memory", spell: bytes, binary: true }, limit: memory.capacity }));
}

function sizesCard(sizes) {
  if (sizes.length === 0) return null;
  const powers = sizes.map((size) => size.power);
  const draw = (measure) => {
    const columns = Array.from({ length: most(powers) - least(powers) + 1 }, (_, i) => least(powers) + i).map((power) => ({
      name: bytes(2 ** power), about: `${bytes(2 ** power)} to ${bytes(2 ** (power + 1))}`,
      parts: sizes.filter((size) => size.power === power).map((size) => [size.op, size[measure]]) }));
    const y = measure === "bytes" ? { title: "bytes", spell: bytes, binary: true } : { title: "calls", spell: amount };
    return stackedColumns(columns, distinct(sizes.map((size) => size.op)), { x: "message size", y });
  };
  return card("Message sizes", "Of one GPU in a step, as the mean of the stages.", switchable(["bytes", "calls"], draw));
}

function nodesCard(nodes, whose = "") {
  if (!nodes) return null;
  if (nodes.cells.length === 0) return card(`Traffic between nodes${whose}`, "Nothing crosses the network.");
  const bin = nodes.nodes_per_bin;
  const names = Array.from({ length: Math.ceil(nodes.nodes / bin) }, (_, i) =>
    (bin === 1 ? `${i}` : `${i * bin}\u2013${Math.min(nodes.nodes, (i + 1) * bin) - 1}`));
  return card(`Traffic between nodes${whose}`, "Bytes over the network in a step, from the row's node to the column's, with collectives as rings.",
    heatMap(names, nodes.cells, { spell: bytes, about: (from, to) => `node ${from} to node ${to}` }));
}

const unitFor = (hours) => (hours >= 48 ? ["days", 1 / 24] : hours >= 1 ? ["hours", 1] : ["minutes", 60]);
const money = (value) => (value >= 100 ? whole(value) : value.toFixed(2));

// What a prediction or a planned layout says of the host's memory, the time to train and its cost.
function budgetFigures(result) {
  const [unit, perHour] = unitFor(result.hours);
  return [result.host_memory_gib > 0 && figure("Host memory", `${tenths(result.host_memory_gib)} GiB`, "offloaded on a node"),
    result.hours > 0 && figure("Time to train", `${tenths(result.hours * perHour)} ${unit}`, `${whole(Math.ceil(result.steps))} steps`),
    result.cost > 0 && figure("Cost", money(result.cost), `${money(result.gpu_hours)} GPU-hours`)];
}

function predictionPage(result) {
  const { drawings } = result;
  const parts = stepParts(result.time_s, colouredGroups([result.time_s]));
  const kinds = [["gemm", "GEMMs"], ["grouped_gemm", "grouped GEMMs"], ["attention", "attention"], ["elementwise", "elementwise"],
    ["measured", "measured kernels"], ["overlap", "slowed by traffic"]].map(([key, name], i) => [name, result.compute_s[key], colour(i)]);
  const traffic = dataTable([
    { title: "group", of: (row) => row.group, text: true }, { title: "ranks", of: (row) => row.group_size, show: whole },
    { title: "calls", of: (row) => Math.ceil(row.calls - 1e-6), show: whole }, { title: "NVLink", of: (row) => row.nvlink_bytes, show: bytes },
    { title: "network", of: (row) => row.network_bytes, show: bytes }], result.traffic);
  const segment = result.segment_nodes && `Segments of ${whole(result.segment_nodes)} nodes`;
  return { title: result.title, notes: [result.layout, result.training, result.cluster, segment, result.trust, result.assumes], content: [
    figures(figure("Step time", seconds(result.step_time_s), result.step_time_range_s?.map(seconds).join(" to ")),
      result.tokens_per_s && figure("Tokens a second", amount(result.tokens_per_s), `${whole(result.tokens_per_s_per_gpu)} per GPU`),
      result.mfu && figure("MFU", percent(result.mfu), `of ${whole(result.peak_tflops)} dense TFLOP/s`),
      result.peak_memory_gib > 0 && figure(result.fits ? "Fits" : "Does not fit", `${tenths(result.peak_memory_gib)} GiB`,
        `+ ${tenths(result.reserved_gib)} reserved, of ${tenths(result.device_memory_gib)}`, result.fits ? "good" : "bad"),
      ...budgetFigures(result)),
    card("Where the time goes", "The mean of the stages.", splitBar(parts), splitLegend(parts)),
    result.time_s.compute > 0 && card("Compute by kind of kernel", "The mean of the stages.", splitBar(kinds), splitLegend(kinds)),
    timelineCard(drawings.timeline, `The predicted step of each stage's first rank.${drawings.all_calls ? ""
      : " It is too long to draw every call: a call that a pass waits for at once, as for tp, cp and ep, is inside the pass's bar."}`),
    pair(memoryCard(drawings.memory), nodesCard(drawings.nodes)),
    pair(sizesCard(drawings.sizes), result.traffic.length > 0 && card("Sent by a GPU in a step", "The mean of the stages.", traffic))] };
}

function runNotes(result) {
  return [`${result.transport} (${result.library}) on ${result.device}, ${counted(result.hosts, "host")}`,
    result.cluster && `Expected of: ${result.cluster}`, result.error && `The run ended early: ${result.error}`];
}

function replayPage(result) {
  const drawings = result.drawings ?? { sizes: [] };
  const operations = dataTable([
    { title: "operation", of: (row) => row.op, text: true }, { title: "group", of: (row) => row.group, text: true },
    { title: "ranks", of: (row) => row.group_size }, { title: "size", of: (row) => row.bytes, show: bytes },
    { title: "calls", of: (row) => row.calls, show: whole }, { title: "mean", of: (row) => row.mean_s, show: seconds },
    { title: "longest", of: (row) => row.max_s, show: seconds }, { title: "bus bandwidth", of: (row) => row.busbw_gbs, show: rate },
    { title: "predicted", of: (row) => row.predicted_s, show: seconds, optional: true }], result.operations);
  const changes = result.changes.filter((change) => !result.warnings.includes(change));
  const modelled = " of the job, as modelled";
  return { title: `A replay on ${counted(result.ranks, "rank")}: ${result.title}`, notes: [result.layout, ...runNotes(result), ...changes], content: [
    figures(figure("Step time", seconds(result.step_time_s), `median of ${whole(result.step_spread_s.samples)}; compute: ${result.compute}`),
      result.predicted_step_time_s && figure("Predicted", seconds(result.predicted_step_time_s), "for this replay"),
      figure("Calls", whole(result.calls), "of rank 0 in a step"),
      figure("Buffers", bytes(result.buffer_bytes), "on the fullest rank"),
      figure("Wrong elements", result.wrong === null ? "not checked" : whole(result.wrong), result.first_wrong ?? "",
        result.wrong === null ? undefined : result.wrong > 0 ? "bad" : "good")),
    timelineCard(drawings.timeline, "One more step, as measured."), card("Operations", "", operations),
    pair(memoryCard(drawings.memory, modelled), nodesCard(drawings.nodes, modelled), sizesCard(drawings.sizes))] };
}
