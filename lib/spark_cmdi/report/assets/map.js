// Draws a scene on a canvas, with pan, zoom, a scale bar and hover. Users' text only ever goes through `.text()`.

const whole = d3.format(",");
const counted = (number, [one, many]) => `${whole(number)} ${number === 1 ? one : many}`;

function showMap(scene, data) {
  const canvas = d3.select("#scene");
  const map = { scene, data, view: d3.zoomIdentity, show: { points: true, zones: true }, home: null };
  const zoom = d3.zoom().on("zoom", ({ transform }) => {
    map.view = transform;
    map.frame ??= requestAnimationFrame(() => paint(map));
    d3.select("#tooltip").attr("hidden", "");
  });
  const fly = (view) => canvas.transition().duration(500).call(zoom.transform, view);
  const goHome = () => {
    if (!map.points.length) return paint(map);
    map.home = fit(map, bounds(data.kind === "graph" || scene.worldwide ? map.points : usual(map.points)));
    zoom.scaleExtent([Math.min(map.home.k, fit(map, bounds(map.points)).k) / 4, map.home.k * 1e6]);
    canvas.call(zoom.transform, map.home);
  };

  canvas.call(zoom).on("pointermove click", (event) => event.buttons || hover(map, d3.pointer(event)));
  canvas.on("pointerleave", (event) => event.pointerType === "mouse" && hover(map, null));
  d3.select("#zoom-in").on("click", () => canvas.transition().call(zoom.scaleBy, 2));
  d3.select("#zoom-out").on("click", () => canvas.transition().call(zoom.scaleBy, 0.5));
  d3.select("#reset").on("click", () => {
    map.chosen = undefined;
    if (map.home) fly(map.home);
  });
  d3.select("#beyond").on("click", () => fly(fit(map, bounds(map.points))));
  for (const layer of ["points", "zones"]) {
    d3.select(`#show-${layer}`).on("click", function () {
      this.setAttribute("aria-pressed", (map.show[layer] = !map.show[layer]));
      paint(map);
    });
  }

  const groups = d3.sort(
    new Set([...scene.clusters.values()].map((card) => card.group).filter((g) => g !== undefined)),
  );
  const menu = d3.select("#group").on("change", function () {
    selectGroup(map, groups[this.selectedIndex - 1]);
    goHome();
  });
  menu.selectAll(null).data(groups).join("option").text(String);

  d3.selectAll("#largest [data-cluster]").each(function () {
    const card = scene.clusters.get(Number(this.dataset.cluster));
    d3.select(this).selectAll("i").style("background", card.colour);
    d3.select(this).on("click", () => {
      if (map.group !== undefined) menu.property("selectedIndex", groups.indexOf(card.group) + 1).dispatch("change");
      const points = scene.points.filter((p) => p.cluster === card.cluster);
      const box = scene.zones.find((zone) => zone.cluster === card.cluster)?.box ?? (points.length && bounds(points));
      map.chosen = card.cluster;
      scrollTo({ top: 0, behavior: "smooth" });
      if (box) fly(fit(map, box, data.kind === "graph" ? 0.25 : 0.6));
    });
  });

  selectGroup(map, undefined);
  d3.select("#map").classed("worldwide", scene.worldwide === true);
  new ResizeObserver(([{ contentRect }]) => {
    const widened = map.width !== contentRect.width; // A phone's height changes as it scrolls; keep the view then.
    [map.width, map.height] = [contentRect.width, contentRect.height];
    d3.selectAll("#map canvas")
      .attr("width", map.width * devicePixelRatio)
      .attr("height", map.height * devicePixelRatio);
    if (widened) goHome();
    paint(map);
  }).observe(canvas.node().parentNode);
}

function selectGroup(map, group) {
  const belongs = ({ cluster }) => group === undefined || map.scene.clusters.get(cluster)?.group === group;
  map.group = group;
  map.points = map.scene.points.filter(belongs);
  map.zones = map.scene.zones.filter(belongs);
  map.links = map.scene.links.filter((link) => belongs(link.source));
  map.byColour = d3.sort(
    // Several coats of each colour, or the last one would cover every crowded place.
    d3.flatGroup(
      map.points,
      (p) => shade(map, p.cluster),
      (_, i) => i % 8,
    ),
    ([colour, coat]) => (colour === NOISE ? -1 : coat),
  );
  map.finder = d3.quadtree(
    map.points,
    (p) => p.x,
    (p) => p.y,
  );
}

function shade(map, cluster) {
  return map.scene.clusters.get(cluster)?.colour ?? NOISE;
}

function fit(map, [[left, top], [right, bottom]], fill = 0.9) {
  const span = Math.max((right - left) / map.width, (bottom - top) / map.height) || 0.01 / map.width;
  const k = Math.min(fill / span, map.data.kind === "graph" ? 2.5 : Infinity);
  return d3.zoomIdentity
    .translate(map.width / 2, map.height / 2)
    .scale(k)
    .translate(-(left + right) / 2, -(top + bottom) / 2);
}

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
    pen.globalAlpha = 0.12 + presence * 0.55;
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
  const radius = Math.max(0.55, Math.min(3.5, 0.19 * Math.sqrt((width * height) / (count + 1))));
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

// The cluster at a pixel: that of a point right under it, else of the zone around it, else of a point nearby.
function clusterAt(map, pixel) {
  const [x, y] = map.view.invert(pixel);
  const nearest = (pixels) => map.finder.find(x, y, pixels / map.view.k);
  const inRing = (ring) =>
    d3.polygonContains(
      ring.map((p) => [p.x, p.y]),
      [x, y],
    );
  const inZone = ({ box: [[left, top], [right, bottom]], rings }) =>
    x >= left && x <= right && y >= top && y <= bottom && rings.filter(inRing).length % 2 === 1;
  const inDisc = (p) => Math.hypot(p.x - x, p.y - y) <= p.r;
  return (map.points.find(inDisc) ?? nearest(2) ?? map.zones.find(inZone) ?? nearest(14))?.cluster;
}

function hover(map, pixel) {
  const cluster = pixel ? clusterAt(map, pixel) : undefined;
  const tip = d3
    .select("#tooltip")
    .attr("hidden", cluster === undefined ? "" : null)
    .text("");
  highlight(map, cluster ?? map.chosen);
  if (cluster === undefined) return;
  const card = map.scene.clusters.get(cluster) ?? {};
  tip.append("i").attr("class", "swatch").style("background", shade(map, cluster));
  tip.append("b").text(cluster < 0 ? "Noise" : `Cluster ${cluster}`);
  const lines = [
    card.group && `${map.data.by.join(", ")}: ${card.group}`,
    card.rows && `${counted(card.rows, map.data.unit)}, ${d3.format(".2~p")(card.rows / map.data.rows)} of all`,
    card.inside && `${d3.format(".1~%")(card.inside)} of its edge weight is inside`,
    card.exemplars?.length && `Typical ids: ${card.exemplars.join(", ")}`,
  ];
  tip.selectAll("div").data(lines.filter(Boolean)).join("div").text(String);
  const { width, height } = tip.node().getBoundingClientRect();
  const beside = (at, size, room) => `${Math.max(4, at + 16 + size < room ? at + 16 : at - 16 - size)}px`;
  tip.style("left", beside(pixel[0], width, map.width)).style("top", beside(pixel[1], height, map.height));
}
