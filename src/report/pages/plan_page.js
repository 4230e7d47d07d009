// The page of plan.

function layoutScatter(layouts, reveal) {
  const tps = distinct(layouts.map((layout) => layout.tp)).sort((a, b) => a - b);
  const paint = (tp) => colour(tps.indexOf(tp));
  const spread = most(layouts.map((layout) => layout.step_time_s)) / least(layouts.map((layout) => layout.step_time_s));
  const x = axis(layouts.map((layout) => layout.peak_memory_gib), { title: "peak memory", spell: (gib) => `${Number(gib.toFixed(2))} GiB` });
  const y = axis(layouts.map((layout) => layout.step_time_s), { title: "step time", spell: seconds, base: spread > 3 ? 2 : undefined });
  const best = layouts[0];
  return [legend(tps.map((tp) => [`tp ${tp}`, paint(tp)])), plot(x, y, (atX, atY) => [
    [...layouts].reverse().map((layout) => svg("circle", {
      cx: atX(layout.peak_memory_gib), cy: atY(layout.step_time_s), r: layouts.length > 200 ? 3 : 5,
      style: `fill:${paint(layout.tp)};fill-opacity:0.7;cursor:pointer`, onclick: () => reveal(layout),
      tip: `#${layout.place}: dp ${layout.dp}, tp ${layout.tp}, pp ${layout.pp}, vpp ${layout.vpp}, cp ${layout.cp}\n${seconds(layout.step_time_s)}, ${tenths(layout.peak_memory_gib)} GiB` })),
    svg("circle", { cx: atX(best.peak_memory_gib), cy: atY(best.step_time_s), r: 9, style: "fill:none;stroke:var(--ink);stroke-width:1.5" })],
  { width: 1090, height: 340 })];
}

function layoutTable(layouts, result) {
  const groups = distinct(layouts.flatMap((layout) => Object.keys(layout.time_s.exposed)));
  const plain = (title, key = title, optional = true) => ({ title, of: (layout) => layout[key], optional });
  const detail = (layout) => [splitLegend(stepParts(layout.time_s, groups)),
    html("code", {}, `${result.command} --gpus ${layout.gpus} ${layout.flags}`)];
  return dataTable([
    plain("#", "place", false), plain("GPUs", "gpus"), { ...plain("framework"), text: true }, plain("batch", "global_batch"),
    ...["dp", "tp", "pp"].map((key) => plain(key, key, false)), plain("vpp"), plain("cp"), plain("ep"), plain("micro", "micro_batch"),
    { title: "SP", of: (layout) => (layout.sequence_parallel ? "yes" : "no"), optional: true }, plain("ZeRO", "zero_stage"),
    { ...plain("recompute"), text: true },
    { title: "split", of: (layout) => (layout.stage_layers.length ? "own" : "even"), optional: true, text: true },
    { title: "step", of: (layout) => layout.step_time_s, show: seconds },
    { title: "MFU", of: (layout) => 100 * layout.mfu, show: (_, layout) => percent(layout.mfu) },
    { title: "GiB", of: (layout) => layout.peak_memory_gib, show: tenths }, { ...plain("days"), show: tenths },
    { title: "time split", of: (layout) => layout.time_s.compute / layout.step_time_s, text: true,
      show: (_, layout) => splitBar(stepParts(layout.time_s, groups)) },
  ], layouts, { detail, hint: "Filter, such as: tp=8 pp<8 GiB<60" });
}

function planPage(result) {
  const layouts = result.layouts.map((layout, i) => ({ ...layout, place: i + 1 }));
  const counts = [["drawn here", layouts.length], ["slower than those", result.outranked],
    ...result.rejected.map((each) => [`rejected: ${each.reason}`, each.layouts])].filter(([, count]) => count > 0);
  const tally = card(`Of ${whole(result.considered)} layouts`, "", html("table", {},
    counts.map(([reason, count]) => html("tr", {}, html("td", { style: "width:1%" }, whole(count)), html("td", { class: "text" }, reason)))));
  if (layouts.length === 0) {
    return { title: result.title, notes: [result.cluster], content: [
      figures(figure("No layout fits; the nearest needs", `${tenths(result.nearest.peak_memory_gib)} GiB`, result.nearest.layout, "bad")),
      card("What would help", "", result.advice.map((change) => html("p", {}, change))), tally] };
  }
  const [best, table] = [layouts[0], layoutTable(layouts, result)];
  return { title: result.title, notes: [result.cluster, trustNote(best)], content: [
    figures(figure("First layout", `${best.dp} \u00d7 ${best.tp} \u00d7 ${best.pp}`, `dp \u00d7 tp \u00d7 pp; vpp ${best.vpp}, cp ${best.cp}, micro-batch ${best.micro_batch}, ZeRO ${best.zero_stage}`),
      figure("Step time", seconds(best.step_time_s), best.step_time_range_s.map(seconds).join(" to ")),
      figure("MFU", percent(best.mfu), `${whole(best.tokens_per_s_per_gpu)} tokens a second per GPU`),
      figure("Peak memory", `${tenths(best.peak_memory_gib)} GiB`, `+ ${tenths(best.reserved_gib)} reserved, of ${tenths(best.device_memory_gib)}`)),
    result.why && card(`Why not ${result.why.flags}?`, "", html("p", {}, result.why.text)),
    card("Step time against memory", "Each dot is a layout that fits; click one to find it in the table.", layoutScatter(layouts, table.reveal)),
    card("Layouts", "Click a title to sort, and a row for its time split and command.", table), tally] };
}
