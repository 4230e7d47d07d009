// The pages of bench and diagnose.

function benchSeries(rows) {
  const varying = ["dtype", "reduction", "root", "group"].filter((key) => distinct(rows.map((row) => row[key])).length > 1);
  const nameOf = (row) => [row.op, ...varying.map((key) => (typeof row[key] === "number" ? `${key} ${row[key]}` : row[key]))].filter(Boolean).join(", ");
  return distinct(rows.map(nameOf)).map((name) => ({ name, rows: rows.filter((row) => nameOf(row) === name) }));
}

function benchPage(result) {
  const rows = result.results;
  const series = benchSeries(rows.filter((row) => row.bytes > 0 && row.time_us > 0));
  const drawn = (point) => series.map(({ name, rows: its }) => ({ name, points: its.map(point) }));
  const size = { title: "size", spell: bytes, base: 2 };
  const note = rows.some((row) => row.expected_us) ? "Dashed: what the cluster should give." : "Give a cluster to see the expected curve.";
  const wrong = rows.every((row) => row.wrong === null) ? null : sum(rows.map((row) => row.wrong ?? 0));
  const table = dataTable([
    { title: "operation", of: (row) => row.op, text: true },
    ...["dtype", "reduction", "root", "group"].map((key) => ({ title: key, of: (row) => row[key], optional: true })),
    { title: "size", of: (row) => row.bytes, show: bytes }, { title: "time", of: (row) => row.time_us, show: micros },
    { title: "expected", of: (row) => row.expected_us, show: micros, optional: true },
    { title: "algorithm bandwidth", of: (row) => row.algbw_gbs, show: rate }, { title: "bus bandwidth", of: (row) => row.busbw_gbs, show: rate },
    { title: "slowest", of: (row) => `rank ${row.slowest_rank} on ${row.slowest_host}`, text: true },
    { title: "wrong", of: (row) => row.wrong, show: whole }], rows);
  return { title: `${distinct(rows.map((row) => row.op)).join(", ") || "A benchmark"} on ${whole(result.ranks)} ranks`, notes: runNotes(result), content: [
    rows.length > 0 && figures(figure("Highest bus bandwidth", rate(most(rows.map((row) => row.busbw_gbs))), ""),
      figure("Shortest time", micros(least(rows.map((row) => row.time_us))), ""),
      figure("Wrong elements", wrong === null ? "not checked" : whole(wrong), "", wrong === null ? undefined : wrong > 0 ? "bad" : "good")),
    series.length > 0 && pair(
      card("Bus bandwidth", note, curves(drawn((row) => [row.bytes, row.busbw_gbs, row.expected_us && (row.busbw_gbs * row.time_us) / row.expected_us]),
        size, { title: "bandwidth", spell: rate, fromZero: true })),
      card("Latency", note, curves(drawn((row) => [row.bytes, row.time_us, row.expected_us]), size, { title: "time", spell: micros, base: 10 }))),
    card("Results", "", table)] };
}

function diagnosePage(result) {
  const { matrix } = result;
  const cells = matrix.cells.flatMap(({ row, column, gbs }) => (row === column ? [[row, row, gbs]] : [[row, column, gbs], [column, row, gbs]]));
  const flops = known((gflops) => inUnits(gflops, 1000, ["GFLOP/s", "TFLOP/s"]));
  const devices = dataTable([
    { title: "rank", of: (row) => row.rank },
    { title: "host", of: (row) => row.host, text: true, show: (host, row) => html("span", { class: row.suspect && "bad" }, host, row.suspect && " (suspect)") },
    { title: "products", of: (row) => row.matmul_gflops, show: flops }, { title: "memory", of: (row) => row.memory_gbs, show: rate },
    { title: "best link", of: (row) => row.best_link_gbs, show: rate }], result.devices);
  const links = dataTable([
    { title: "rank", of: (row) => row.rank }, { title: "peer", of: (row) => row.peer },
    { title: "hosts", of: (row) => `${result.hosts[row.rank]}, ${result.hosts[row.peer]}`, text: true },
    { title: "bandwidth", of: (row) => row.gbs, show: rate }, { title: "expected", of: (row) => row.expected_gbs, show: rate },
    { title: "latency", of: (row) => row.latency_us, show: micros }], [...result.links].sort((a, b) => a.gbs - b.gbs));
  return { title: `The health of ${whole(result.ranks)} ranks`, notes: runNotes(result), content: [
    figures(figure("Verdict", result.healthy ? "healthy" : "not healthy", `within ${percent(result.tolerance)}`, result.healthy ? "good" : "bad"),
      figure("Suspects", whole(result.suspects.length), distinct(result.suspects.map((suspect) => suspect.host)).slice(0, 8).join(", ")),
      figure("Links tested", whole(result.links.length), `in ${result.rounds} rounds`)),
    result.findings.length > 0 && card("Findings", "", result.findings.map((finding) => html("p", {}, finding.text))),
    pair(cells.length > 0 && card(`Bandwidth, ${matrix.by} by ${matrix.by}`, "The slowest link tested between each two. Suspects are outlined; blank pairs were not tested.",
      heatMap(matrix.labels, cells, { spell: rate, about: (a, b) => `${a} and ${b}`, marked: matrix.suspect })), card("Ranks", "", devices)),
    card("Links", "Slowest first.", links)] };
}
