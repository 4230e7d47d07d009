// The pages of predict and replay.

// The groups of a step's drawings, the busiest first.
const drawnGroups = (drawings) => [...drawings.sizes.map((each) => each.group), ...streamsOf(drawings.timeline)];

function timelineCard(drawing, note) {
  if (!drawing) return null;
  return card(
    "Timeline",
    joined(" ", note, drawing.every > 1 && `One rank in ${drawing.every} is drawn.`),
    timeline(drawing),
  );
}

// `whose` follows the title where the figures could be taken for measurements.
function memoryCard({ memory, unit }, whose = "") {
  if (!memory) return null;
  const each = memory.stages_per_bin;
  const nameOf = (kind) => ({ kv_cache: "KV cache", optimizer: "optimizer state" })[kind] ?? kind;
  const columns = memory.stages.map((parts, i) => ({
    name: String(i * each),
    about: `${each > 1 ? "the fullest from " : ""}${unit} ${i * each}`,
    parts: Object.entries(parts)
      .filter(([, size]) => size > 0)
      .map(([kind, size]) => [nameOf(kind), size]),
  }));
  const kinds = distinct(columns.flatMap((column) => column.parts.map(([kind]) => kind)));
  const note = joined(
    " ",
    `On each GPU, at that ${unit}'s peak. The parts are stacked in the order of the legend.`,
    each > 1 && `A column is the fullest of ${each} ${unit}s.`,
  );
  return card(
    `Memory per ${unit}${whose}`,
    note,
    stackedColumns(columns, new Map(kinds.map((kind, i) => [kind, shade(i, kinds.length)])), {
      x: unit,
      y: { title: "memory", spell: bytes, binary: true },
      limit: memory.capacity,
    }),
  );
}

function sizesCard({ sizes: groups, unit }) {
  const sizes = groups.flatMap(({ group, sizes: own }) => own.map((size) => ({ ...size, group })));
  if (sizes.length === 0) return null;
  const [first, last] = [least, most].map((end) => end(sizes.map((size) => size.power)));
  const draw = (measure, op) => {
    const chosen = sizes.filter((size) => op === "all" || size.op === op);
    const column = (power) => ({
      name: bytes(2 ** power),
      about: `${bytes(2 ** power)} to ${bytes(2 ** (power + 1))}`,
      parts: grouped(
        chosen.filter((size) => size.power === power),
        (size) => groupLabel(size.group),
      ).map(([label, its]) => [label, sum(its.map((size) => size[measure]))]),
    });
    const y = measure === "bytes" ? { title: "bytes", spell: bytes, binary: true } : { title: "calls", spell: amount };
    return stackedColumns(
      Array.from({ length: last - first + 1 }, (_, i) => column(first + i)),
      new Map(chosen.map((size) => [groupLabel(size.group), groupPaint(size.group)])),
      { x: "message size", y },
    );
  };
  const ops = ["all", ...distinct(sizes.map((size) => size.op))];
  return card(
    "Message sizes",
    `Of one GPU in a step, by group, as the mean of the ${unit}s.`,
    switchable(["bytes", "calls"], (measure) => switchable(ops, (op) => draw(measure, op))),
  );
}

function nodesCard(nodes, whose = "") {
  if (!nodes) return null;
  const title = `Traffic between nodes${whose}`;
  if (nodes.cells.length === 0) return card(title, "Nothing crosses the network.");
  const bin = nodes.nodes_per_bin;
  const names = Array.from({ length: Math.ceil(nodes.nodes / bin) }, (_, i) =>
    bin === 1 ? `${i}` : `${i * bin}\u2013${Math.min(nodes.nodes, (i + 1) * bin) - 1}`,
  );
  return card(
    title,
    "Bytes over the network in a step, from the row's node to the column's, with collectives as rings.",
    heatMap(
      names,
      nodes.cells.filter(([, , size]) => size > 0),
      { spell: bytes, paint: "var(--ink)", mostSpan: 290, about: (from, to) => `node ${from} to node ${to}` },
    ),
  );
}

function kernelsCard(result, mean) {
  const kinds = [
    ["gemm", "GEMMs"],
    ["grouped_gemm", "grouped GEMMs"],
    ["attention", "attention"],
    ["elementwise", "elementwise"],
    ["measured", "measured kernels"],
    ["overlap", "slowed by traffic"],
  ];
  const total = sum(kinds.map(([key]) => result.compute_s[key]));
  const rows = kinds
    .map(([key, name]) => ({ name, value: result.compute_s[key], paint: paints.compute }))
    .filter(({ value }) => value > 0.0005 * total)
    .map((row) => ({ ...row, text: `${seconds(row.value)} (${percent(row.value / total)})` }));
  return rows.length > 0 && card("Compute by kind of kernel", mean, labelledBars(rows));
}

function trafficCard({ traffic: rows, gpu_link: link }, mean) {
  return (
    rows.length > 0 &&
    card(
      "Sent by a GPU in a step",
      mean,
      dataTable(
        [
          { title: "group", of: (row) => row.group, text: true },
          { title: "ranks", of: (row) => row.group_size, show: whole },
          { title: "calls", of: (row) => Math.ceil(row.calls - 1e-6), show: whole },
          { title: link, of: (row) => row.nvlink_bytes, show: bytes },
          { title: "network", of: (row) => row.network_bytes, show: bytes },
        ],
        rows,
      ),
    )
  );
}

function predictionAnswer(result) {
  const step = seconds(result.step_time_s);
  const spare = result.device_memory_gib - result.peak_memory_gib - result.reserved_gib;
  if (!(result.peak_memory_gib > 0)) {
    return remark(`A step takes ${step}. Its memory is unknown, since the workload does not say what it allocates.`);
  }
  return result.fits
    ? good(`A step takes ${step}, and the job fits with ${inGiB(spare)} to spare on each GPU.`)
    : bad(`The job does not fit: it needs ${inGiB(-spare)} more than a GPU has. If it did, a step would take ${step}.`);
}

function predictionVerdicts(result) {
  const cache = result.kv_cache;
  return [
    trainingVerdict(result),
    wouldHelpVerdict(result),
    cache &&
      remark(
        `The KV cache of a replica holds ${counted(cache.sequences, "sequence")} of ` +
          `${counted(cache.sequence_tokens, "token")}.`,
      ),
  ];
}

function predictionPage(result) {
  const { drawings } = result;
  colourGroups([...mostExposed([result.time_s]), ...drawnGroups(drawings)]);
  const { unit } = drawings;
  const mean = `The mean of the ${unit}s.`;
  const parts = stepParts(result.time_s, unit === "rank" ? "waiting for other ranks" : "bubble");
  const timelineNote = joined(
    " ",
    unit === "rank" ? "The predicted step of each rank." : "The predicted step of each stage's first rank.",
    !drawings.all_calls &&
      "It is too long to draw every call: a call that a pass waits for at once, as for tp, cp and ep, " +
        "is inside the pass's bar.",
  );
  const segment = result.segment_nodes && `Segments of ${counted(result.segment_nodes, "node")}`;
  return {
    title: result.title,
    answer: predictionAnswer(result),
    verdicts: predictionVerdicts(result),
    notes: [result.layout, result.training, result.cluster, segment, result.trust],
    content: [
      figures(...speedFigures(result), ...memoryFigures(result)),
      card("Where the time goes", mean, splitBar(parts), splitLegend(parts)),
      pair(kernelsCard(result, mean), wouldHelpCard(result)),
      timelineCard(drawings.timeline, timelineNote),
      trainingCard(result),
      pair(memoryCard(drawings), nodesCard(drawings.nodes)),
      pair(sizesCard(drawings), trafficCard(result, mean)),
    ],
  };
}

// Of any measurement on real ranks.
function runNotes(result) {
  return [
    `${result.transport} (${result.library}) on ${result.device}, ${counted(result.hosts, "host")}`,
    result.cluster && `Expected of: ${result.cluster}`,
  ];
}

function wrongFigure(wrong) {
  if (wrong === null) return figure("Wrong elements", "not checked");
  return figure("Wrong elements", whole(wrong), "", wrong > 0 && "bad");
}

const failedCheck = (wrong) => bad(`The check failed: ${counted(wrong, "element")} arrived wrong.`);

function replayAnswer(result) {
  if (result.wrong > 0) return failedCheck(result.wrong);
  if (result.error) return bad("The replay ended early.");
  const predicted = result.predicted_step_time_s;
  return remark(
    joined(
      ", ",
      `A replayed step takes ${seconds(result.step_time_s)}`,
      predicted && `which is ${(result.step_time_s / predicted).toFixed(2)} times the predicted ${seconds(predicted)}`,
    ) + ".",
  );
}

function replayPage(result) {
  const drawings = result.drawings ?? { sizes: [] };
  colourGroups(drawnGroups(drawings));
  const operations = dataTable(
    [
      { title: "operation", of: (row) => row.op, text: true },
      { title: "group", of: (row) => row.group, text: true },
      { title: "ranks", of: (row) => row.group_size },
      { title: "size", of: (row) => row.bytes, show: bytes },
      { title: "calls", of: (row) => row.calls, show: whole },
      { title: "mean", of: (row) => row.mean_s, show: seconds },
      { title: "longest", of: (row) => row.max_s, show: seconds },
      { title: "bus bandwidth", of: (row) => row.busbw_gbs, show: rate },
      { title: "predicted", of: (row) => row.predicted_s, show: seconds, sparse: true },
    ],
    result.operations,
  );
  const changes = result.changes.filter((change) => !result.warnings.includes(change));
  const modelled = " of the job, as modelled";
  const measuredHow = `median of ${whole(result.step_spread_s.samples)}; compute: ${result.compute}`;
  return {
    title: `A replay on ${counted(result.ranks, "rank")}: ${result.title}`,
    answer: replayAnswer(result),
    verdicts: [
      result.first_wrong && bad(`First, ${result.first_wrong}`),
      result.wrong === 0 && good("Every element arrived right."),
    ],
    notes: [result.layout, ...runNotes(result), ...changes],
    content: [
      figures(
        figure("Step time", seconds(result.step_time_s), measuredHow),
        result.predicted_step_time_s && figure("Predicted", seconds(result.predicted_step_time_s), "for this replay"),
        figure("Calls", whole(result.calls), "of rank 0 in a step"),
        figure("Buffers", bytes(result.buffer_bytes), "on the fullest rank"),
        wrongFigure(result.wrong),
      ),
      timelineCard(drawings.timeline, "One more step, as measured."),
      card("Operations", "", operations),
      pair(memoryCard(drawings, modelled), nodesCard(drawings.nodes, modelled), sizesCard(drawings)),
    ],
  };
}
