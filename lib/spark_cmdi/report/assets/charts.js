// The three small charts. Each is drawn again at its new size when the page changes width.

const MARGIN = { top: 22, right: 12, bottom: 40, left: 46 };

function showCharts(data) {
  for (const [id, draw] of Object.entries({ trace: drawTrace, curve: drawCurve, sizes: drawSizes })) {
    const svg = d3.select(`#${id}`);
    if (!svg.empty()) new ResizeObserver(() => draw(svg.text(""), data)).observe(svg.node().parentNode);
  }
}

// Gives the scales their ranges, and draws the grid and the labels.
function frame(svg, x, y, xTitle, yTitle, wholeY) {
  const { width, height } = svg.node().getBoundingClientRect();
  x.range([MARGIN.left, width - MARGIN.right]);
  y.nice(4).range([height - MARGIN.bottom, MARGIN.top]);
  const label = (text, left, top, anchor) =>
    svg.append("text").attr("x", left).attr("y", top).attr("text-anchor", anchor).text(text);
  const large = d3.max(y.domain(), Math.abs) >= 1e4;
  for (const tick of y.ticks(4).filter((tick) => !wholeY || Number.isInteger(tick))) {
    svg
      .append("line")
      .attr("class", "grid")
      .attr("x1", MARGIN.left)
      .attr("x2", x.range()[1])
      .attr("y1", y(tick))
      .attr("y2", y(tick));
    label(
      tick
        ? y
            .tickFormat(
              4,
              large ? "s" : ",f",
            )(tick)
            .replace(wholeY ? /\.0+$/ : /$/, "")
        : "0",
      MARGIN.left - 8,
      y(tick) + 4,
      "end",
    );
  }
  for (const tick of xTicks(x)) label(d3.format("~s")(tick), x(tick), y.range()[0] + 18, "middle");
  label(xTitle, d3.mean(x.range()), height - 3, "middle");
  label(yTitle, MARGIN.left - 8, 8, "end");
}

function xTicks(x) {
  if (!x.base) return x.ticks(5).filter(Number.isInteger);
  const [least, most] = x.domain();
  const multiples = (digits) =>
    d3.cross(d3.range(19), digits, (power, digit) => digit * 10 ** power).filter((n) => n >= least && n <= most);
  return [multiples([1, 2, 5]), multiples([1, 3])].find((ticks) => ticks.length <= 7) ?? multiples([1]);
}

function mark(svg, x, y, [atX, atY], text) {
  const group = svg.append("g").attr("class", "mark");
  const share = (x(atX) - x.range()[0]) / (x.range()[1] - x.range()[0]);
  group.append("line").attr("x1", x(atX)).attr("x2", x(atX)).attr("y1", 14).attr("y2", y(atY));
  group.append("circle").attr("cx", x(atX)).attr("cy", y(atY)).attr("r", 5);
  group
    .append("text")
    .attr("x", x(atX))
    .attr("y", 8)
    .attr("text-anchor", share < 0.25 ? "start" : share > 0.75 ? "end" : "middle")
    .text(text);
}

function line(svg, x, y, points) {
  svg
    .append("path")
    .attr("class", "line")
    .attr(
      "d",
      d3.line(
        ([a]) => x(a),
        ([, b]) => y(b),
      )(points),
    );
}

function drawTrace(svg, { trace }) {
  const x = d3.scaleLinear().domain([0, trace.length - 1]);
  const y = d3.scaleLinear().domain([0, d3.max(trace, (step) => step.di) || 1]);
  const points = trace.map((step, i) => [i, step.di]);
  frame(svg, x, y, "round", "bits");
  line(svg, x, y, points);
  svg
    .selectAll(null)
    .data(trace)
    .join("circle")
    .attr("class", "dot")
    .attr("r", trace.length > 40 ? 1.5 : 3)
    .attr("cx", (_, i) => x(i))
    .attr("cy", (step) => y(step.di))
    .append("title")
    .text((step) => `${step.stage}: ${step.di.toFixed(3)} bits, ${counted(step.cells, ["cell", "cells"])}`);
  mark(svg, x, y, points.at(-1), `${trace.at(-1).di.toFixed(2)} bits`);
}

function drawCurve(svg, { curve, chosen, grouped }) {
  // The curve is one group's, so the count over all groups is not a level on it.
  const count = grouped ? curve.clusters[0] : Math.max(chosen.count, 1);
  const x = d3.scaleLog().domain(d3.extent([...curve.clusters, count]));
  const y = d3.scaleLinear().domain(d3.extent(curve.bits));
  const bits = curve.bits.length > 1 ? d3.scaleLog(curve.clusters, curve.bits).clamp(true)(count) : curve.bits[0];
  frame(svg, x, y, "clusters", "bits");
  line(svg, x, y, d3.zip(curve.clusters, curve.bits));
  if (!grouped) mark(svg, x, y, [count, bits], `chosen: ${whole(chosen.count)}`);
}

function drawSizes(svg, { chosen, unit }) {
  const [least, most] = d3.extent(chosen.sizes, ([rows]) => rows);
  const margin = Math.max(1.3, Math.sqrt((11 * least) / most)); // At least a decade, so that ticks are round.
  const x = d3.scaleLog().domain([least / margin, most * margin]);
  const edges = d3.range(23).map(x.copy().range([0, 22]).invert);
  const bins = d3.rollups(
    chosen.sizes,
    (sizes) => ({ count: d3.sum(sizes, ([, many]) => many), span: d3.extent(sizes, ([rows]) => rows) }),
    ([rows]) => d3.bisectRight(edges, rows) - 1,
  );
  const y = d3.scaleLinear().domain([0, d3.max(bins, ([, bin]) => bin.count)]);
  frame(svg, x, y, `${unit[1]} in a cluster`, "count", true);
  svg
    .selectAll(null)
    .data(bins)
    .join("rect")
    .attr("class", "bar")
    .attr("rx", 1.5)
    .attr("x", ([i]) => x(edges[i]) + 1)
    .attr("width", Math.max(1, x(edges[1]) - x(edges[0]) - 2))
    .attr("y", ([, bin]) => Math.min(y(bin.count), y(0) - 1.5))
    .attr("height", ([, bin]) => Math.max(y(0) - y(bin.count), 1.5))
    .append("title")
    .text(
      ([, { count, span }]) =>
        `${counted(count, ["cluster", "clusters"])} of ${[...new Set(span)].map(whole).join(" to ")} ${unit[1]}`,
    );
}
