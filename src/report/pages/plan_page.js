// The page of plan.

// Layouts with different batches compare by throughput, and not by step time.
const stepTime = { title: "step time", spell: seconds, of: (layout) => layout.step_time_s };
const throughput = { title: "tokens a second per GPU", spell: whole, of: (layout) => layout.tokens_per_s_per_gpu };

function layoutScatter(layouts, measure, ringed, reveal) {
  const tps = distinct(layouts.map((layout) => layout.tp)).sort((a, b) => a - b);
  const paint = (tp) => colour(tps.indexOf(tp));
  const spread = most(layouts.map(measure.of)) / least(layouts.map(measure.of));
  const x = axis(layouts.map((layout) => layout.peak_memory_gib), { title: "peak memory", spell: (gib) => `${Number(gib.toFixed(2))} GiB` });
  const y = axis(layouts.map(measure.of), { ...measure, base: measure === stepTime && spread > 3 ? 2 : undefined });
  return [legend(tps.map((tp) => [`tp ${tp}`, paint(tp)])), plot(x, y, (atX, atY) => [
    [...layouts].reverse().map((layout) => svg("circle", {
      cx: atX(layout.peak_memory_gib), cy: atY(measure.of(layout)), r: layouts.length > 200 ? 3 : 5,
      style: `fill:${paint(layout.tp)};fill-opacity:0.7;cursor:pointer`, onclick: () => reveal(layout),
      tip: `#${layout.place}: ${whole(layout.gpus)} GPUs, batch ${whole(layout.global_batch)}, dp ${layout.dp}, tp ${layout.tp}, pp ${layout.pp}, vpp ${layout.vpp}, cp ${layout.cp}\n${seconds(layout.step_time_s)}, ${tenths(layout.peak_memory_gib)} GiB` })),
    ringed && svg("circle", { class: "ring", cx: atX(ringed.peak_memory_gib), cy: atY(measure.of(ringed)), r: 9, style: "fill:none;stroke:var(--ink);stroke-width:1.5" })],
  { width: 1090, height: 340 })];
}

function layoutTable(layouts, result) {
  const groups = colouredGroups(layouts.map((layout) => layout.time_s));
  const plain = (title, key = title, optional = true) => ({ title, of: (layout) => layout[key], optional });
  const [unit, perHour] = unitFor(layouts[0].hours);
  const detail = (layout) => [splitLegend(stepParts(layout.time_s, groups)),
    html("code", {}, `${result.command} --gpus ${layout.gpus} ${layout.flags}`)];
  return dataTable([
    plain("#", "place", false), plain("GPUs", "gpus"), { ...plain("framework"), text: true }, plain("batch", "global_batch"),
    ...["dp", "tp", "pp"].map((key) => plain(key, key, false)), plain("vpp"), plain("cp"), plain("ep"),
    ...(layouts.some((layout) => layout.etp !== layout.tp) ? [plain("etp", "etp", false)] : []), plain("micro", "micro_batch"),
    { title: "SP", of: (layout) => (layout.sequence_parallel ? "yes" : "no"), optional: true }, plain("ZeRO", "zero_stage"),
    plain("group", "shard_group"), { ...plain("offload"), text: true }, { ...plain("recompute"), text: true },
    { title: "split", of: (layout) => (layout.stage_layers.length ? "own" : "even"), optional: true, text: true },
    ...["schedule", "dispatcher"].map((key) => ({ ...plain(key), of: (layout) => layout[key] ?? "default", text: true })),
    { title: "overlap", of: (layout) => `${layout.overlap ? "yes" : "no"}${layout.ep_overlap ? "+ep" : ""}`, optional: true, text: true },
    { title: "tie", of: (layout) => (layout.tie ? (layout.simplest ? "simplest" : "yes") : ""), optional: true, text: true },
    { title: "step", of: (layout) => layout.step_time_s, show: seconds },
    { ...plain("tok/s/GPU", "tokens_per_s_per_gpu", false), show: whole }, { title: "MFU", of: (layout) => layout.mfu, show: percent },
    { title: "GiB", of: (layout) => layout.peak_memory_gib, show: gibibytes }, { ...plain("host GiB", "host_memory_gib"), show: gibibytes },
    { ...plain(unit, "hours"), of: (layout) => layout.hours && layout.hours * perHour, show: tenths }, { ...plain("cost"), show: money },
    { title: "time split", of: (layout) => layout.time_s.compute / layout.step_time_s, text: true, units: percent.units,
      show: (_, layout) => splitBar(stepParts(layout.time_s, groups)) },
  ], layouts, { detail, hint: "Filter, such as: tp>=4 pp!=1 step<2s GiB<60" });
}

function planPage(result) {
  const layouts = result.layouts.map((layout, i) => ({ ...layout, place: i + 1 }));
  const counts = [["drawn here", layouts.length], [result.best_of_each_count ? "slower than the best of their count" : "slower than those, or their variants", result.outranked],
    ...result.rejected.map((each) => [`rejected: ${each.reason}`, each.layouts])].filter(([, count]) => count > 0);
  const tally = card(`Of ${whole(result.considered)} layouts`, "", html("table", {},
    counts.map(([reason, count]) => html("tr", {}, html("td", { style: "width:1%" }, whole(count)), html("td", { class: "text" }, reason)))));
  if (layouts.length === 0) {
    return { title: result.title, notes: [result.cluster, result.headroom.text], content: [
      figures(figure("No layout fits; the nearest needs", `${tenths(result.nearest.peak_memory_gib)} GiB`, result.nearest.layout, "bad")),
      card("What would help", "", result.changes.map((each) => html("p", {}, `${each.change} (${tenths(each.peak_memory_gib)} GiB${
        each.host_memory_gib > 0 ? ` and ${whole(each.host_memory_gib)} GiB of the host's` : ""}, ${seconds(each.step_time_s)} a step)`))), tally] };
  }
  const [best, table] = [layouts[0], layoutTable(layouts, result)];
  const measure = distinct(layouts.map((layout) => layout.global_batch)).length > 1 ? throughput : stepTime;
  const dots = result.best_of_each_count ? "Each dot is the best layout of a GPU count" : "Each dot is one of the fastest layouts that fit, and the best is ringed";
  const unplanned = (result.gpus_without_layout ?? []).map(({ gpus, reason }) => `On ${counted(gpus, "GPU")}, ${reason}`);
  return { title: result.title, notes: [result.cluster, best.trust, best.assumes, result.headroom.text, ...unplanned], content: [
    figures(figure(result.best_of_each_count ? `Best on ${counted(best.gpus, "GPU")}` : "Best layout", `${best.dp} \u00d7 ${best.tp} \u00d7 ${best.pp}`, `dp \u00d7 tp \u00d7 pp; vpp ${best.vpp}, cp ${best.cp}, micro-batch ${best.micro_batch}, ZeRO ${best.zero_stage}`
      + (best.offload === "none" ? "" : `, offload of the ${best.offload}`) + (result.any_framework ? `, under ${best.framework}` : "")),
      figure("Step time", seconds(best.step_time_s), best.step_time_range_s?.map(seconds).join(" to ")),
      figure("MFU", percent(best.mfu), `${whole(best.tokens_per_s_per_gpu)} tokens a second per GPU`),
      figure("Peak memory", `${tenths(best.peak_memory_gib)} GiB`, `+ ${tenths(best.reserved_gib)} reserved, of ${tenths(best.device_memory_gib)}`),
      ...budgetFigures(best)),
    result.why && card(`Why not ${result.why.flags}?`, "", html("p", {}, result.why.text)),
    card(`${measure === stepTime ? "Step time" : "Throughput"} against memory`, `${dots}; click one to find it in the table.`,
      layoutScatter(layouts, measure, !result.best_of_each_count && best, table.reveal)),
    card("Layouts", "Click a title to sort, and a row for its time split and command.", table), tally] };
}
