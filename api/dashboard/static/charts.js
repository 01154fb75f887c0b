// Draws each `data-chart` element from its `data-series`. plotly.js is loaded only where one is.
const darkness = matchMedia("(prefers-color-scheme: dark)");
const drawn = new WeakMap();
let plotly;

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
// plotly.js reads tags and entities in text.
const plain = (text) => text.replace(/[&<>]/g, (sign) => `&#${sign.charCodeAt(0)};`);

function axis(title, more = {}) {
  const lines = { gridcolor: colour("line"), linecolor: colour("edge"), zeroline: false };
  return { title: { text: title, standoff: 8 }, automargin: true, ...lines, ...more };
}

// With the ticks at 1, 2 and 5 written out, unless the range is too narrow to hold any.
function logAxis(title, values) {
  const span = Math.max(...values) / Math.min(...values);
  return axis(title, { type: "log", tickformat: "~g", dtick: span > 300 ? 1 : span > 8 ? "D2" : undefined });
}

function dots(x, y, hovertemplate, more = {}) {
  const marker = { color: colour("accent"), opacity: 0.45, size: x.length > 300 ? 4 : 7 };
  return { x, y, mode: "markers", marker, hovertemplate: `${hovertemplate}<extra></extra>`, ...more };
}

function line(name, x, y, tone, dash, more = {}) {
  return { name, x, y, mode: "lines", line: { color: colour(tone), dash, width: 1.5 }, hoverinfo: "skip", ...more };
}

const charts = {
  progress({ unit, dots: trials, best, end, default: usual, roofline, final }) {
    const level = (name, y, tone, dash) => y && line(name, [0, end], [y, y], tone, dash);
    const task = trials.names ? "<br>%{text}" : "";
    const names = trials.names ? trials.names.map((name) => plain(name.slice(0, 60))) : undefined;
    const traces = [
      dots(trials.x, trials.y, `Trial %{x}: %{y} ${unit}${task}`, { name: "Trials", text: names, customdata: trials.x }),
      line("Best so far", [...best.x, end], [...best.y, best.y.at(-1)], "accent", "solid", {
        line: { color: colour("accent"), width: 2.5, shape: "hv" },
      }),
      level("Default", usual, "muted", "dash"),
      level("Roofline", roofline, "warn", "dot"),
      final && dots([end], [final], `The winner, timed again: %{y:.3g} ${unit}`, {
        name: "Winner",
        marker: { color: colour("good"), size: 11, symbol: "diamond" },
      }),
    ].filter(Boolean);
    const xaxis = axis("Trial number", { rangemode: "nonnegative", tickformat: ",d", dtick: end < 8 ? 1 : undefined });
    const yaxis = logAxis(`Time (${unit})`, traces.flatMap((trace) => trace.y));
    return [traces, { xaxis, yaxis, showlegend: true }];
  },

  predictions({ unit, trials, x, y }) {
    const ends = [Math.min(...x, ...y), Math.max(...x, ...y)];
    const hover = `Trial %{customdata}<br>predicted %{x} ${unit}, measured %{y} ${unit}`;
    const traces = [line("", ends, ends, "muted", "dash"), dots(x, y, hover, { customdata: trials })];
    return [traces, { xaxis: logAxis(`Predicted time (${unit})`, ends), yaxis: logAxis(`Measured time (${unit})`, ends) }];
  },

  samples({ unit, y }) {
    const trace = dots(y.map((_, at) => at + 1), y, `%{y:.4g} ${unit}`, { marker: { color: colour("accent"), size: 9 } });
    const yaxis = axis(`Time (${unit})`, { range: [0, 1.15 * Math.max(...y)] });
    return [[trace], { xaxis: axis("Sample number", { dtick: 1 }), yaxis }];
  },
};

function loadPlotly() {
  return (plotly ??= new Promise((resolve, reject) => {
    const script = Object.assign(document.createElement("script"), { src: document.body.dataset.plotly });
    script.onload = () => resolve(window.Plotly);
    script.onerror = () => reject((plotly = undefined));
    // Starting it blocks the page, which should be painted first.
    requestAnimationFrame(() => setTimeout(() => document.head.append(script)));
  }));
}

async function draw(element) {
  let Plotly;
  try {
    Plotly = await loadPlotly();
  } catch {
    element.firstElementChild.textContent = "The chart could not be loaded. Reload the page.";
    return;
  }
  const wanted = `${darkness.matches} ${element.dataset.series}`;
  if (drawn.get(element) === wanted) return;
  const isFirst = !drawn.has(element);
  drawn.set(element, wanted);
  if (isFirst) element.replaceChildren();
  const series = JSON.parse(element.dataset.series);
  const [traces, own] = charts[element.dataset.chart](series);
  const layout = {
    margin: { l: 8, r: 8, t: 8, b: 8 },
    font: { color: colour("muted"), family: "system-ui, sans-serif", size: 12 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    hoverlabel: { bgcolor: colour("card"), bordercolor: colour("edge"), font: { color: colour("text") } },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    showlegend: false,
    // On a touch screen, a drag must scroll the page.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    uirevision: "keeps the zoom",
    ...own,
  };
  await Plotly.react(element, traces, layout, { displayModeBar: false, responsive: true });
  if (!isFirst) return;
  element.on("plotly_click", ({ points: [{ customdata: trial }] }) => {
    if (trial) location.assign(`/jobs/${series.job}/trials/${trial}`);
  });
}

export function drawCharts() {
  document.querySelectorAll("[data-chart]").forEach(draw);
}

darkness.addEventListener("change", drawCharts);
