// A scene as a map that answers to pan, zoom and hover. Users' text only ever goes through `.text()`.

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
    card.exemplars?.length && `${map.data.exemplars}: ${card.exemplars.join(", ")}`,
  ];
  tip.selectAll("div").data(lines.filter(Boolean)).join("div").text(String);
  const { width, height } = tip.node().getBoundingClientRect();
  const beside = (at, size, room) => `${Math.max(4, at + 16 + size < room ? at + 16 : at - 16 - size)}px`;
  tip.style("left", beside(pixel[0], width, map.width)).style("top", beside(pixel[1], height, map.height));
}
