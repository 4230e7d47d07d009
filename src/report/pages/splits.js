// A whole as a bar of its parts, which are [name, value, colour].

const totalOf = (parts) => sum(parts.map(([, value]) => value));

function splitBar(parts, { full = totalOf(parts), spell = seconds } = {}) {
  return html(
    "div",
    { class: "split" },
    parts
      .filter(([, value]) => value > 0)
      .map(([name, value, paint]) =>
        html("div", { style: `width:${(100 * value) / full}%;background:${paint}`, tip: `${name}: ${spell(value)}` }),
      ),
  );
}

function splitLegend(parts, spell = seconds) {
  const total = totalOf(parts);
  return legend(
    parts
      .filter(([, value]) => value > 0.0005 * total)
      .map(([name, value, paint]) => [name, paint, `${spell(value)} (${percent(value / total)})`]),
  );
}

// The groups of these time splits, by the largest share for which each is exposed. Earlier splits count for more.
function mostExposed(times) {
  const shares = new Map();
  for (const [i, time] of times.entries()) {
    const total = time.compute + sum(Object.values(time.exposed)) || 1;
    for (const [group, exposed] of Object.entries(time.exposed)) {
      shares.set(group, Math.max(shares.get(group) ?? 0, exposed / total / (i + 1)));
    }
  }
  return [...shares.keys()].sort((a, b) => shares.get(b) - shares.get(a));
}

// From seconds by group, in one order for all of a page's bars. `others` adds to the groups that have no colour.
function exposedParts(secondsByGroup, others = 0) {
  const exposed = new Map(Object.entries(secondsByGroup));
  const uncoloured = [...exposed].filter(([group]) => !groupPaints.has(group));
  return [
    ...[...groupPaints].map(([group, paint]) => [`exposed ${group}`, exposed.get(group) ?? 0, paint]),
    ["exposed in other groups", others + totalOf(uncoloured), paints["other groups"]],
  ];
}

// From a prediction's time_s.
function stepParts(time, idle = "bubble") {
  return [
    ["compute", time.compute, paints.compute],
    ...exposedParts(time.exposed, time.exposed_others),
    [idle, time.bubble, paints.idle],
    ["optimizer", time.optimizer, paints.optimizer],
    ["host", time.host, paints.host],
  ];
}
