"use strict";
// Elements and figures as text. Data only ever becomes text nodes and attribute values, never markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "tip") element.addEventListener("pointermove", (event) => showTip(event, value));
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== undefined && value !== false) element.setAttribute(name, value);
  }
  if ("tip" in attributes) element.addEventListener("pointerleave", () => showTip());
  for (const child of children.flat(3)) if (child !== null && child !== undefined && child !== false) element.append(child);
  return element;
}
const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const tip = document.body.appendChild(html("div", { id: "tip", hidden: "" }));
function showTip(event, text) {
  tip.hidden = !text;
  if (!text) return;
  tip.textContent = text;
  tip.style.left = `${Math.max(4, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${Math.max(4, event.clientY - tip.offsetHeight - 10)}px`;
}

function inUnits(value, step, units) {
  let unit = 0;
  for (; Math.abs(value) >= step - 0.5 && unit < units.length - 1; unit++) value /= step;
  return `${Math.abs(value) >= 100 ? Math.round(value) : Number(value.toPrecision(3))} ${units[unit]}`.trim();
}
// `units` says what each comes to in the values that `spell` takes; "" stands for a bare number in a filter.
const known = (spell, units) => Object.assign((value) => (value === null || value === undefined ? "\u2013" : spell(value)), { units });
const ladder = (names, step, first) => Object.fromEntries(names.map((name, i) => [name.toLowerCase(), first * step ** i]));
const [byteUnits, timeUnits] = [["B", "KiB", "MiB", "GiB", "TiB", "PiB"], ["\u00b5s", "ms", "s"]];
const [rateUnits, flopUnits] = [["B/s", "kB/s", "MB/s", "GB/s", "TB/s"], ["GFLOP/s", "TFLOP/s"]];
const bytes = known((value) => inUnits(Math.round(value), 1024, byteUnits), { ...ladder(byteUnits, 1024, 1), ...ladder([..."KMG"], 1024, 1024) });
const seconds = known((value) => (value === 0 ? "0" : inUnits(value * 1e6, 1000, timeUnits)), { us: 1e-6, ...ladder(timeUnits, 1000, 1e-6) });
const micros = known((value) => seconds(value / 1e6), { us: 1, ...ladder(timeUnits, 1000, 1) });
const amount = known((value) => inUnits(value, 1000, ["", "K", "M", "B", "T"]));
const whole = known((value) => Math.round(value).toLocaleString("en-US"));
const tenths = known((value) => value.toFixed(1));
const gibibytes = known(tenths, ladder(byteUnits, 1024, 2 ** -30));
const percent = known((value) => `${(100 * value).toFixed(1)}%`, { "": 0.01, "%": 0.01 });
const rate = known((gbs) => inUnits(gbs * 1e9, 1000, rateUnits), ladder(rateUnits, 1000, 1e-9));
const flops = known((gflops) => inUnits(gflops, 1000, flopUnits), ladder(flopUnits, 1000, 1));
const counted = (count, thing) => `${whole(count)} ${thing}${count === 1 ? "" : "s"}`;

const sum = (values) => values.reduce((total, value) => total + value, 0);
const most = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);
const least = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);
const distinct = (values) => [...new Set(values)];
// [key, its items], in the order of first appearance.
function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) groups.set(keyOf(item), groups.get(keyOf(item)) ?? []).get(keyOf(item)).push(item);
  return [...groups];
}
const colour = (index) => `var(--c${index % 8})`;
const groupColours = [1, 2, 3, 4, 5, 8, 9, 10].map((index) => `var(--c${index})`);

const card = (title, note, ...content) =>
  html("section", {}, html("h2", {}, title), note && html("p", { class: "muted" }, note), content);
const pair = (...cards) => html("div", { class: "pair" }, cards);
const figure = (title, value, note, tone) =>
  html("div", { class: "figure" }, html("span", { class: "muted" }, title), html("b", { class: tone }, value),
    html("span", { class: "muted" }, note));
const figures = (...items) => html("div", { class: "figures" }, items);
const legend = (entries) =>
  html("div", { class: "legend" },
    entries.map(([name, paint]) => html("span", {}, html("i", { style: `background:${paint}` }), name)));

// Buttons of which one is pressed, above what `draw` makes of that choice.
function switchable(choices, draw) {
  const view = html("div");
  const buttons = choices.map((choice) => html("button", { onclick: () => choose(choice) }, choice));
  function choose(choice) {
    buttons.forEach((button, i) => button.setAttribute("aria-pressed", choices[i] === choice));
    view.replaceChildren(html("div", {}, draw(choice)));
  }
  choose(choices[0]);
  return [choices.length > 1 && html("div", { class: "controls" }, buttons), view];
}
