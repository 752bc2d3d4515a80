// Paints a map's current view on its two canvases: the scene, and the highlight above it.

function blank(map, id) {
  const pen = document.getElementById(id).getContext("2d");
  pen.reset();
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.lineJoin = "round";
  return pen;
}

// Positions are scaled here, not by the canvas, whose single precision would shake at street level.
function tracePath(pen, view, lines, closed) {
  pen.beginPath();
  for (const line of lines) {
    pen.moveTo(view.applyX(line[0].x), view.applyY(line[0].y));
    for (const { x, y } of line) pen.lineTo(view.applyX(x), view.applyY(y));
    if (closed) pen.lineTo(view.applyX(line[0].x), view.applyY(line[0].y));
  }
}

function onScreen({ view, width, height }, [[left, top], [right, bottom]]) {
  return (
    view.applyX(right) >= 0 && view.applyX(left) <= width && view.applyY(bottom) >= 0 && view.applyY(top) <= height
  );
}

function paint(map) {
  const { view } = map;
  const pen = blank(map, "scene");
  map.frame = null;
  tracePath(pen, view, map.scene.guides);
  pen.strokeStyle = "#1f2837";
  pen.stroke();
  for (const zone of map.show.zones ? map.zones.filter((zone) => onScreen(map, zone.box)) : []) {
    // Thinly peopled zones are the widest. They fade, so that the eye goes where the rows are.
    const pixels = Math.sqrt(zone.area) * view.k;
    const presence = Math.max(0.22, Math.min(1, Math.sqrt(map.show.points ? zone.crowding : 4 * zone.crowding)));
    tracePath(pen, view, zone.rings, true);
    pen.fillStyle = pen.strokeStyle = shade(map, zone.cluster);
    pen.globalAlpha = presence * (map.show.points ? 0.2 : 0.7);
    pen.fill("evenodd");
    pen.globalAlpha = 0.18 + presence * 0.5;
    pen.lineWidth = Math.min(0.9, 0.3 + pixels / 100);
    pen.stroke();
  }
  if (map.data.kind === "graph") paintGraph(map, pen);
  else if (map.show.points) paintPoints(map, pen);
  highlight(map, map.chosen);
  if (map.scene.distance) showScale(map);
}

function paintPoints(map, pen) {
  const { view, width, height } = map;
  const visible = (p) =>
    Math.abs(view.applyX(p.x) * 2 - width) <= width && Math.abs(view.applyY(p.y) * 2 - height) <= height;
  const count = d3.sum(map.points, visible);
  const radius = Math.max(0.55, Math.min(3.5, 0.16 * Math.sqrt((width * height) / (count + 1))));
  pen.globalAlpha = 0.85;
  for (const [colour, , points] of map.byColour) {
    pen.fillStyle = colour;
    for (const p of points.filter(visible)) {
      if (radius < 1.2) pen.fillRect(view.applyX(p.x) - radius, view.applyY(p.y) - radius, 2 * radius, 2 * radius);
      else disc(pen, view, p, radius);
    }
  }
  const beyond = view === map.home ? map.points.length - count : 0;
  d3.select("#beyond")
    .attr("hidden", beyond ? null : "")
    .text(`Show ${counted(beyond, ["far point", "far points"])}`);
}

function disc(pen, view, { x, y }, radius) {
  pen.beginPath();
  pen.arc(view.applyX(x), view.applyY(y), radius, 0, 2 * Math.PI);
  pen.fill();
}

function paintLinks(map, pen, links, colour) {
  pen.strokeStyle = colour;
  for (const { source, target, share } of links) {
    tracePath(pen, map.view, [[source, target]]);
    pen.lineWidth = (0.6 + 4 * share) * Math.min(1.5, Math.sqrt(map.view.k));
    pen.stroke();
  }
}

function paintGraph(map, pen) {
  const { view } = map;
  paintLinks(map, pen, map.links, "#8fa0bd55");
  [pen.textAlign, pen.textBaseline] = ["center", "middle"];
  for (const p of map.points) {
    const [radius, name] = [p.r * view.k, String(p.cluster)];
    pen.fillStyle = shade(map, p.cluster);
    disc(pen, view, p, radius);
    pen.font = `600 ${Math.max(10, Math.min(18, radius / 1.6))}px ${getComputedStyle(document.body).fontFamily}`;
    pen.fillStyle = "#0e131c";
    if (radius > 5 + 2.5 * name.length) pen.fillText(name, view.applyX(p.x), view.applyY(p.y) + 1);
  }
}

function showScale({ view, width, height, scene, data }) {
  const perPixel = scene.distance(view.invert([width / 2, height / 2]), view.invert([width / 2 + 1, height / 2]));
  const length = d3.tickStep(0, 90 * perPixel, 1);
  const [number, unit] =
    data.kind !== "geo"
      ? [length, length === 1 ? "unit" : "units"]
      : length < 1000
        ? [length, "m"]
        : [length / 1000, "km"];
  d3.select("#scale")
    .attr("hidden", length > 0 ? null : "")
    .style("width", `${length / perPixel}px`)
    .text(`${d3.format(",~g")(number)} ${unit}${scene.worldwide ? " at the centre" : ""}`);
}

function highlight(map, cluster) {
  const pen = blank(map, "highlight");
  if (!(cluster >= 0)) return;
  const zone = map.zones.find((zone) => zone.cluster === cluster);
  pen.fillStyle = pen.strokeStyle = "#fff";
  if (zone) {
    tracePath(pen, map.view, zone.rings, true);
    pen.lineWidth = 2;
    pen.stroke();
    pen.globalAlpha = 0.12;
    return pen.fill("evenodd");
  }
  paintLinks(
    map,
    pen,
    map.links.filter((link) => [link.source.cluster, link.target.cluster].includes(cluster)),
    "#fffa",
  );
  pen.globalAlpha = map.data.kind === "graph" ? 0.45 : 0.9;
  for (const p of map.points) if (p.cluster === cluster) disc(pen, map.view, p, p.r ? p.r * map.view.k : 1.8);
}
