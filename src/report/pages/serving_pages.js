// The pages of predict and plan for a server under a load.

const millis = known((value) => seconds(value / 1e3), { us: 1e-3, ...ladder(timeUnits, 1000, 1e-3) });

function loadFigures(load, errors) {
  const error = (key) => (errors ? `median error ${percent(errors[key].median)}` : "");
  return [figure("First token", millis(load.ttft_ms), error("ttft_ms")),
    load.tpot_ms && figure("Each later token", millis(load.tpot_ms), error("tpot_ms")),
    figure("Output tokens a second per GPU", amount(load.output_tokens_per_s_per_gpu), error("output_tokens_per_s"))];
}

function sharesCard(title, note, parts, spell) {
  const total = sum(parts.map(([, value]) => value));
  return card(title, note,
    html("div", { class: "split" }, parts.map(([name, value], i) =>
      html("div", { style: `width:${(100 * value) / total}%;background:${colour(i)}`, tip: `${name}: ${spell(value)}` }))),
    legend(parts.map(([name, value], i) => [`${name} ${spell(value)}`, colour(i)])));
}

function servingPage(result) {
  const cache = result.kv_cache;
  return { title: result.title, notes: [result.layout, result.cluster, result.trust], content: [
    figures(...loadFigures(result, result.errors),
      figure("Sequences that fit", whole(cache.sequences), `in a replica, at ${bytes(cache.sequence_bytes)} on each GPU`)),
    sharesCard("Time to the first token", "The mean over all requests.", [["its prefill", result.ttft_ms - result.queue_ms - result.start_ms],
      ["waiting for room", result.queue_ms], ["all clients starting at once", result.start_ms]], millis),
    sharesCard("Memory of a GPU", "", [["weights", cache.weights_gib], ["a step's tensors", cache.step_gib],
      ["KV cache", cache.cache_gib], ["reserved", cache.reserved_gib]], (gib) => `${tenths(gib)} GiB`)] };
}

const poolText = (pool) => (pool ? `${pool.servers} of ${pool.layout}` : null);

function frontierChart(result, best) {
  const points = [...result.frontier, ...(best ? [best] : [])];
  const slowest = result.max_tpot_ms && 1000 / result.max_tpot_ms;
  const x = axis([...points.map((point) => point.tokens_per_s_per_user), slowest || 0],
    { title: "tokens a second for one user", spell: amount, fromZero: true });
  const y = axis(points.map((point) => point.output_tokens_per_s_per_gpu), { title: "output tokens a second per GPU", spell: amount, fromZero: true });
  const kinds = grouped(result.frontier, (point) => point.disaggregated);
  const paint = (apart) => colour(apart ? 1 : 0);
  return [legend(kinds.map(([apart]) => [apart ? "prefill on GPUs of its own" : "prefill and decode together", paint(apart)])),
    plot(x, y, (atX, atY, box) => {
      const at = (point) => ({ cx: atX(point.tokens_per_s_per_user), cy: atY(point.output_tokens_per_s_per_gpu) });
      return [
        slowest ? [svg("line", { class: "limit", x1: atX(slowest), x2: atX(slowest), y1: box.top, y2: box.bottom }),
          svg("text", { class: "bad", x: atX(slowest) + 6, y: box.top + 12 }, `limit, ${millis(result.max_tpot_ms)} a token`)] : null,
        kinds.flatMap(([apart, own]) => [
          svg("polyline", { points: own.map(at).map(({ cx, cy }) => `${cx},${cy}`).join(" "), style: `fill:none;stroke:${paint(apart)};stroke-width:2` }),
          own.map((point) => svg("circle", { ...at(point), r: 3.5, style: `fill:${paint(apart)}`,
            tip: `${poolText(point)}${apart ? `\nprefill: ${poolText(point.prefill)}` : ""}\n${counted(point.concurrency, "client")}, first token in ${millis(point.ttft_ms)}` }))]),
        best && svg("circle", { class: "ring", ...at(best), r: 9, style: "fill:none;stroke:var(--ink);stroke-width:1.5" })];
    }, { width: 1090, height: 380 })];
}

function deploymentTable(result) {
  const plain = (title, key, show) => ({ title, of: (row) => row[key], show });
  const detail = (row) => [row.prefill, row].filter(Boolean).map((pool) => html("p", {}, html("code", {}, `${result.command} ${pool.flags}`)));
  return dataTable([plain("#", "place"), { title: "servers", of: poolText, text: true },
    { title: "for prefill", of: (row) => poolText(row.prefill), text: true, sparse: true }, plain("clients", "concurrency", whole),
    plain("first", "ttft_ms", millis), { ...plain("transfer", "cache_transfer_ms", millis), sparse: true }, plain("later", "tpot_ms", millis),
    plain("tok/s/user", "tokens_per_s_per_user", amount), plain("tok/s/GPU", "output_tokens_per_s_per_gpu", amount),
  ], result.layouts.map((row, i) => ({ ...row, place: i + 1 })), { detail, hint: "Filter, such as: first<500ms clients>64" });
}

function servingPlanPage(result) {
  const best = result.layouts[0];
  const draws = result.frontier.length > 0 && result.frontier.every((point) => point.tpot_ms);
  return { title: result.title, notes: [result.cluster, result.limits, result.trust], content: [
    best ? figures(figure("Best", poolText(best), `${counted(best.concurrency, "client")}${best.prefill ? `; prefill on ${poolText(best.prefill)}` : ""}`),
      ...loadFigures(best, result.errors)) : card("No layout", "", html("p", {}, result.advice[0])),
    draws && card("Throughput against speed for one user",
      "Each dot is a layout and a load, within any limit on the first token, that no other of its kind beats in both. The best is ringed.",
      frontierChart(result, best)),
    best && card("Layouts", "Click a title to sort, and a row for the command that predicts one of its servers.", deploymentTable(result))] };
}
