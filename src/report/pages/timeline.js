// The step on a canvas: a lane for each rank and stream, which zooms and pans.

// CSS resolves the theme's colours, which a canvas cannot do itself.
function resolvedColour(paint) {
  const probe = document.body.appendChild(html("i", { style: `color:${paint}` }));
  const resolved = getComputedStyle(probe).color;
  probe.remove();
  return resolved;
}

// `streams` fixes the order of the colours, for timelines that are compared.
function timeline({ lanes, labels, ticks, tick_s: tickS, streams: order = [] }) {
  const [margin, axisHeight, barFields] = [128, 22, 5];
  const canvas = html("canvas", { role: "img", "aria-label": "timeline" });
  const range = html("span", { class: "muted", id: "range" });
  const streams = distinct([...order, ...lanes.map((lane) => lane.stream)]).filter((stream) => stream !== "compute");
  const passes = ["forward", "backward", "optimizer", "weight gradient"].filter((label) => labels.includes(label));
  const streamColours = [...groupColours.filter((paint) => paint !== colour(2)), colour(7)];
  const paints = new Map([...passes.map((label, i) => [label, colour([0, 2, 6][i])]),
    ["compute", passes.length ? "var(--idle)" : colour(0)], ...(labels.includes("data loader") ? [["data loader", "var(--bad)"]] : []),
    ...streams.map((stream, i) => [`${stream} traffic`, streamColours[i % streamColours.length]])]);
  const kindOf = (lane, label) => (lane.stream !== "compute" ? `${lane.stream} traffic` : paints.has(label) ? label : "compute");
  const dense = lanes.length > 40;
  let height = 0;
  lanes.forEach((lane, i) => {
    lane.first = i === 0 || lanes[i - 1].rank !== lane.rank;
    lane.top = height + (lane.first ? 6 : 0);
    lane.height = lane.stream === "compute" || lane.first ? 18 : dense ? 5 : 12;
    height = lane.top + lane.height;
  });
  let [from, span] = [0, ticks];

  const scale = () => (canvas.clientWidth - margin) / span;

  function drawLane(pen, lane, resolved) {
    const name = lane.name ?? (lane.stage === null ? `rank ${lane.rank}` : `stage ${lane.stage}`);
    pen.fillStyle = resolved.get(lane.first ? "ink" : "muted");
    pen.textAlign = lane.first ? "left" : "right";
    const text = lane.first ? name + (lane.stream === "compute" ? "" : `, ${lane.stream}`) : lane.stream;
    if (lane.height > 5) pen.fillText(text, lane.first ? 0 : margin - 8, lane.top + lane.height / 2, margin - 8);
    const [bars, pixels] = [lane.bars, scale()];
    // Calls thinner than a pixel shade it by the share that they fill, lest a lane of many look busy throughout.
    const filled = new Map();
    for (let i = 0; i < bars.length && bars[i] < from + span; i += barFields) {
      if (bars[i] + bars[i + 1] < from) continue;
      const left = Math.max(0, (bars[i] - from) * pixels);
      const width = (Math.min(span, bars[i] + bars[i + 1] - from)) * pixels - left;
      pen.fillStyle = resolved.get(kindOf(lane, labels[bars[i + 2]]));
      if (width < 1 && lane.stream !== "compute") filled.set(Math.floor(left), (filled.get(Math.floor(left)) ?? 0) + width);
      else pen.fillRect(margin + left, lane.top, Math.max(0.6, width > 4 ? width - 1 : width), lane.height - 1);
    }
    for (const [left, share] of filled) {
      pen.globalAlpha = Math.min(1, 0.3 + 0.7 * share);
      pen.fillRect(margin + left, lane.top, 1, lane.height - 1);
    }
    pen.globalAlpha = 1;
  }

  function draw() {
    if (canvas.clientWidth === 0) return;
    canvas.style.height = `${height + axisHeight}px`;
    [canvas.width, canvas.height] = [canvas.clientWidth * devicePixelRatio, (height + axisHeight) * devicePixelRatio];
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(pen, { font: "11px system-ui, sans-serif", textBaseline: "middle", textAlign: "center" });
    const resolved = new Map([...paints, ...["ink", "muted", "line"].map((name) => [name, `var(--${name})`])]
      .map(([name, paint]) => [name, resolvedColour(paint)]));
    const step = roundStep(span * tickS, Math.max(2, canvas.clientWidth / 130));
    for (let i = Math.ceil((from * tickS) / step); i * step < (from + 0.98 * span) * tickS; i++) {
      const x = margin + ((i * step) / tickS - from) * scale();
      pen.fillStyle = resolved.get("line");
      pen.fillRect(x, 0, 1, height + 4);
      pen.fillStyle = resolved.get("muted");
      const [unit, name] = step < 1e-4 && ticks * tickS < 0.1 ? [1e-6, "\u00b5s"] : step < 0.1 ? [1e-3, "ms"] : [1, "s"];
      pen.fillText(`${Number(((i * step) / unit).toPrecision(7))} ${name}`, x, height + 14);
    }
    for (const lane of lanes) drawLane(pen, lane, resolved);
    range.textContent = `${seconds(span * tickS)} shown. Drag to pan; Ctrl and the wheel, or a double click, to zoom.`;
  }

  function show(newFrom, newSpan) {
    span = newSpan;
    from = Math.max(0, Math.min(newFrom, ticks - span));
    draw();
  }

  function zoom(factor, share = 0.5) {
    const newSpan = Math.max(100, Math.min(ticks, span / factor));
    show(from + share * (span - newSpan), newSpan);
  }

  function describe(event) {
    const lane = lanes.find((each) => event.offsetY >= each.top && event.offsetY < each.top + each.height);
    const [at, slack] = [from + (event.offsetX - margin) / scale(), 1 / scale()];
    for (let i = 0; lane && event.offsetX >= margin && i < lane.bars.length; i += barFields) {
      const [start, length, label, size, merged] = lane.bars.slice(i, i + barFields);
      if (at < start - slack || at > start + length + slack) continue;
      return `${labels[label]}${merged > 1 ? ` and ${merged - 1} more` : ""}\n${lane.name ?? `rank ${lane.rank}`}, ${lane.stream}: ` +
        `${seconds(length * tickS)}${size ? `, ${bytes(size)}` : ""}`;
    }
    return "";
  }

  const shareAt = (event) => Math.max(0, event.offsetX - margin) / (canvas.clientWidth - margin);
  fill(canvas, {
    onwheel: (event) => { if (event.ctrlKey || event.metaKey) { event.preventDefault(); zoom(event.deltaY < 0 ? 1.25 : 0.8, shareAt(event)); } },
    ondblclick: (event) => zoom(3, shareAt(event)),
    onpointermove: (event) => (event.buttons ? show(from - event.movementX / scale(), span) : showTip(event, describe(event))),
    onpointerleave: () => showTip(),
  }, []);
  new ResizeObserver(() => requestAnimationFrame(draw)).observe(canvas);
  addEventListener("themechange", draw);
  const button = (text, onclick) => html("button", { onclick }, text);
  return [html("div", { class: "controls" }, button("Zoom in", () => zoom(2)), button("Zoom out", () => zoom(0.5)),
    button("Whole step", () => show(0, ticks)), range),
  legend([...paints].map(([name, paint]) => [name === "compute" && passes.length ? "other compute" : name === "optimizer" ? "optimizer, and waiting for gradients" : name, paint]).slice(0, 16)), canvas];
}
