// Axes, and the charts that stand on them.

function roundStep(span, steps) {
  const power = 10 ** Math.floor(Math.log10(span / steps));
  return power * [1, 2, 5, 10].find((factor) => span / (power * factor) <= steps);
}

// An axis over `values`: linear, in multiples of 1024 if `binary`, or logarithmic in powers of `base`.
function axis(values, { title, spell, base, binary = false, fromZero = false }) {
  let [low, high] = [fromZero ? 0 : least(values), most(values)];
  const unit = binary && high > 0 ? 1024 ** Math.floor(Math.log(high) / Math.log(1024)) : 1;
  const ticks = [];
  if (base) {
    const power = (value) => Math.log(value) / Math.log(base);
    const [first, last] = [Math.floor(power(low) + 1e-9), Math.ceil(power(high) + 1e-9 * (low === high ? 1e3 : -1))];
    const stride = Math.ceil((last - first) / 6);
    for (let exponent = first; exponent <= last; exponent += stride) ticks.push(base ** exponent);
    return { title, spell, ticks, share: (value) => (power(value) - first) / (last - first) };
  }
  // Labels have three digits, so ticks closer than a hundredth would read the same.
  const step = unit * roundStep((Math.max(high - low, 0.07 * high) || 1) / unit, 7);
  [low, high] = [Math.floor(low / step) * step, (Math.floor(high / step) + 1) * step];
  for (let i = 0; low + i * step < high + step / 2; i++) ticks.push(low + i * step);
  return { title, spell, ticks, share: (value) => (value - low) / (high - low) };
}

// `marks` gets functions from values to coordinates, and gives the elements to draw.
function plot(x, y, marks, { width = 540, height = 300, label } = {}) {
  const [left, right, top, bottom] = [68, width - 26, 24, height - 42];
  const atX = (value) => left + x.share(value) * (right - left);
  const atY = (value) => bottom - y.share(value) * (bottom - top);
  return svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label ?? `${y.title} by ${x.title}` },
    y.ticks.map((tick) => [
      svg("line", { class: "grid", x1: left, x2: right, y1: atY(tick), y2: atY(tick) }),
      svg("text", { x: left - 6, y: atY(tick) + 4, "text-anchor": "end" }, y.spell(tick))]),
    x.ticks.map((tick) => svg("text", { x: atX(tick), y: bottom + 17, "text-anchor": "middle" }, x.spell(tick))),
    svg("text", { x: (left + right) / 2, y: height - 5, "text-anchor": "middle" }, x.title),
    svg("text", { x: 0, y: 12 }, y.title),
    marks(atX, atY, { left, right, top, bottom }));
}

// Each column has a name and parts, which are [kind, value].
function stackedColumns(columns, kinds, { x, y, limit }) {
  const totals = columns.map((column) => sum(column.parts.map(([, value]) => value)));
  const stride = Math.ceil(columns.length / Math.floor(50 / (2 + most(columns.map((column) => column.name.length)))));
  const places = { title: x, spell: (i) => columns[i].name, share: (i) => (i + 0.5) / columns.length,
    ticks: columns.map((_, i) => i).filter((i) => i % stride === 0) };
  const paint = (kind) => (kind === "reserved" ? "var(--idle)" : colour(kinds.indexOf(kind)));
  const chart = plot(places, axis([...totals, limit ?? 0], { ...y, fromZero: true }), (atX, atY, box) => {
    const width = Math.min(70, (0.8 * (box.right - box.left)) / columns.length);
    return [
      columns.map((column, i) => {
        let below = 0;
        return column.parts.map(([kind, value]) => svg("rect", {
          x: atX(i) - width / 2, width, y: atY((below += value)), height: Math.max(0, atY(0) - atY(value)),
          style: `fill:${paint(kind)}`, tip: `${column.about}\n${kind}: ${y.spell(value)} of ${y.spell(totals[i])}` }));
      }),
      limit && [svg("line", { class: "limit", x1: box.left, x2: box.right + 12, y1: atY(limit), y2: atY(limit) }),
        svg("text", { class: "bad", x: box.right + 12, y: 12, "text-anchor": "end" }, `- - capacity, ${y.spell(limit)}`)]];
  });
  return [legend(kinds.map((kind) => [kind, paint(kind)])), chart];
}

// Each series has a name and points, which are [x, y, expected y or null].
function curves(series, x, y) {
  const points = series.flatMap((each) => each.points);
  const ys = points.flatMap(([, value, expected]) => (expected ? [value, expected] : [value]));
  const chart = plot(axis(points.map(([value]) => value), x), axis(ys, y), (atX, atY) => series.map((each, i) => {
    const line = (index, style) => svg("polyline", {
      points: each.points.filter((point) => point[index]).map((point) => `${atX(point[0])},${atY(point[index])}`).join(" "),
      style: `fill:none;stroke:${colour(i)};${style}` });
    return [line(2, "stroke-dasharray:5 4"), line(1, "stroke-width:2"),
      each.points.map(([at, value, expected]) => svg("circle", { cx: atX(at), cy: atY(value), r: 3.5, style: `fill:${colour(i)}`,
        tip: `${each.name}, ${x.spell(at)}\n${y.spell(value)}${expected ? `, expected ${y.spell(expected)}` : ""}` }))];
  }));
  return [legend(series.slice(0, 16).map((each, i) => [each.name, colour(i)])), chart];
}

// Names of at most 16 characters that keep what tells them apart: long ones lose the words that all begin and end
// with, and then their heads.
function shortNames(names) {
  const longest = 16;
  if (names.every((name) => name.length <= longest)) return names;
  const shared = (texts) => {
    let length = 0;
    while (texts.every((text) => length < text.length - 1 && text[length] === texts[0][length])) length++;
    return texts[0].slice(0, length);
  };
  const head = shared(names).replace(/[a-z]*\d*$/i, "").length;
  const tail = shared(names.map((name) => name.slice(head).split("").reverse().join(""))).replace(/[a-z\d]*$/i, "").length;
  return names.map((name) => {
    const middle = name.slice(head, name.length - tail);
    const kept = middle.slice(2 - longest);
    return `${head > 0 || kept !== middle ? "\u2026" : ""}${kept}${tail > 0 ? "\u2026" : ""}`;
  });
}

// Cells are [row, column, value]. The rows and columns of `marked` places are outlined.
function heatMap(names, cells, { spell, about, marked = [] }) {
  const labels = shortNames(names);
  const margin = 14 + 7.5 * most(labels.map((label) => label.length));
  const side = Math.min(250, 60 * names.length) / names.length;
  const span = side * names.length;
  const top = most(cells.map(([, , value]) => value));
  const stride = Math.ceil(15 / side);
  const left = Math.max(margin, (540 - span) / 2 - 20);
  const shade = (value) => `fill:var(--c0);fill-opacity:${0.12 + (0.88 * value) / top}`;
  return svg("svg", { viewBox: `0 0 540 ${span + margin + 8}`, role: "img", "aria-label": "heat map" },
    svg("rect", { class: "grid", x: left, y: 4, width: span, height: span, style: "fill:none" }),
    cells.map(([row, column, value]) => svg("rect", { x: left + column * side, y: 4 + row * side, width: side, height: side,
      style: shade(value), tip: `${about(names[row], names[column])}\n${spell(value)}` })),
    labels.map((label, i) => (marked[i] || (i % stride === 0 && !marked.slice(Math.max(0, i - stride + 1), i + stride).includes(true))) && [
      svg("text", { class: marked[i] && "bad", x: left - 6, y: 8 + (i + 0.5) * side, "text-anchor": "end" }, label),
      svg("text", { class: marked[i] && "bad", "text-anchor": "end",
        transform: `translate(${left + (i + 0.5) * side + 4} ${span + 10}) rotate(-90)` }, label),
      marked[i] && [svg("rect", { class: "limit", x: left, y: 4 + i * side, width: span, height: side, style: "fill:none" }),
        svg("rect", { class: "limit", x: left + i * side, y: 4, width: side, height: span, style: "fill:none" })]]),
    [1, 0.75, 0.5, 0.25].map((share, i) => [
      svg("rect", { x: left + span + 16, y: 4 + 20 * i, width: 14, height: 14, style: shade(share * top) }),
      svg("text", { x: left + span + 36, y: 16 + 20 * i }, spell(share * top))]));
}

// The groups that get a colour in these time splits: those that are exposed for the largest share, with earlier
// splits counting for more.
function colouredGroups(times) {
  const shares = new Map();
  for (const [i, time] of times.entries()) {
    const total = time.compute + sum(Object.values(time.exposed)) || 1;
    for (const [group, exposed] of Object.entries(time.exposed)) shares.set(group, Math.max(shares.get(group) ?? 0, exposed / total / (i + 1)));
  }
  return [...shares.keys()].sort((a, b) => shares.get(b) - shares.get(a)).slice(0, groupColours.length);
}

// The parts of a step, from a result's time_s, as [name, seconds, colour]. No two share a colour.
function stepParts(time, groups) {
  const exposed = new Map(Object.entries(time.exposed));
  const others = (time.exposed_others ?? 0) + sum([...exposed].filter(([group]) => !groups.includes(group)).map(([, value]) => value));
  return [["compute", time.compute, colour(0)],
    ...groups.map((group, i) => [`exposed ${group}`, exposed.get(group) ?? 0, groupColours[i]]),
    ["exposed in other groups", others, "var(--ink)"],
    ["bubble", time.bubble, "var(--idle)"], ["optimizer", time.optimizer, colour(6)], ["host", time.host, colour(7)]];
}

function splitBar(parts, full = sum(parts.map(([, value]) => value))) {
  return html("div", { class: "split" }, parts.map(([name, value, paint]) =>
    html("div", { style: `width:${(100 * value) / full}%;background:${paint}`, tip: `${name}: ${seconds(value)}` })));
}

function splitLegend(parts) {
  const total = sum(parts.map(([, value]) => value));
  return legend(parts.filter(([, value]) => value > 0.0005 * total)
    .map(([name, value, paint]) => [`${name} ${seconds(value)} (${percent(value / total)})`, paint]));
}
