// The run's data laid out on a plane, with y downwards: points, zones, links, and a colour for each cluster.

const PALETTE = [
  "#5eb1ff",
  "#ffb347",
  "#5fdba7",
  "#ff7a90",
  "#b79cff",
  "#f2e266",
  "#4fd8e8",
  "#ff8a57",
  "#a8dd62",
  "#f590e0",
  "#8494ff",
  "#e6c9a8",
];
const NOISE = "#5d6778";
const EARTH_RADIUS = 6371008.8;
const ZONE_GRID = 1e7;
const MOST_DISCS = 250;

function makeScene(data) {
  const clusters = new Map([...data.zones, ...data.clusters].map((card) => [card.cluster, { ...card }]));
  const links = data.links ? d3.zip(data.links.src, data.links.dst, data.links.weight) : [];
  const scene = { clusters, points: [], zones: [], links: [], guides: [], distance: null };
  const sample = data.points ? d3.zip(data.points.x, data.points.y, data.points.cluster) : [];
  if (data.kind === "graph") layOutGraph(scene, links);
  else if (data.kind === "geo") layOutGlobe(scene, sample, data.zones);
  else {
    scene.points = sample.map(([x, y, cluster]) => ({ x, y: -y, cluster }));
    scene.distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
  }
  for (const { cluster } of scene.points)
    if (cluster >= 0 && !clusters.has(cluster)) clusters.set(cluster, { cluster });
  colour(scene, links);
  return scene;
}

// The usual points and their middle. A few far-off ones are left out, so that they do not shrink the rest to a dot.
function usual(points) {
  const [x, y] = [d3.median(points, (p) => p.x), d3.median(points, (p) => p.y)];
  const away = points.map((p) => Math.hypot(p.x - x, p.y - y));
  const limit = Math.min(1.05 * d3.quantile(away, 0.97), 4 * d3.quantile(away, 0.9)) || Infinity;
  return d3.max(away) < 1.7 * limit ? points : points.filter((_, i) => away[i] <= limit);
}

function bounds(points) {
  return [
    [d3.min(points, (p) => p.x - (p.r ?? 0)), d3.min(points, (p) => p.y - (p.r ?? 0))],
    [d3.max(points, (p) => p.x + (p.r ?? 0)), d3.max(points, (p) => p.y + (p.r ?? 0))],
  ];
}

function layOutGlobe(scene, sample, zones) {
  // A projection centred on the data has no seam at the date line and no trouble at a pole.
  const few = sample.filter((_, i) => i % Math.ceil(sample.length / 2000) === 0);
  const mean = d3.geoCentroid({ type: "MultiPoint", coordinates: few }).map((angle) => angle || 0);
  const near = d3.sort(few, (p) => d3.geoDistance(p, mean)).slice(0, Math.ceil(few.length * 0.8));
  const centre = d3.geoCentroid({ type: "MultiPoint", coordinates: near }).map((angle) => angle || 0);
  const worldwide = d3.quantile(few, 0.9, (p) => d3.geoDistance(p, centre)) > 0.8;
  const project = worldwide ? d3.geoEqualEarth() : d3.geoAzimuthalEquidistant().rotate([-centre[0], -centre[1]]);
  const place = (degrees) => {
    const [x, y] = project(degrees);
    return { x, y };
  };
  scene.points = sample.map(([lon, lat, cluster]) => ({ ...place([lon, lat]), cluster }));
  scene.zones = zones.map((zone) => {
    const rings = zone.rings.map((steps) => corners(steps).map(place));
    const area = Math.abs(d3.sum(rings, (ring) => d3.polygonArea(ring.map((p) => [p.x - ring[0].x, p.y - ring[0].y]))));
    return { cluster: zone.cluster, rings, box: bounds(rings.flat()), area, crowding: zone.rows / area };
  });
  const ordinary = d3.quantile(scene.zones, 0.25, (zone) => zone.crowding);
  for (const zone of scene.zones) zone.crowding /= ordinary;
  if (worldwide)
    scene.guides = d3
      .geoGraticule()
      .extent([
        [-180, -90],
        [180.01, 90.01],
      ])
      .step([30, 30])
      .lines()
      .map((line) =>
        d3
          .pairs(line.coordinates)
          .flatMap(([a, b]) => along(a, b))
          .map(place),
      );
  scene.worldwide = worldwide;
  scene.distance = (a, b) => d3.geoDistance(project.invert(a), project.invert(b)) * EARTH_RADIUS;
}

// A side that is straight in degrees is curved on the map, so a long one is drawn in pieces.
function along(a, b) {
  const pieces = Math.ceil(Math.hypot(b[0] - a[0], b[1] - a[1]) / 2) || 1;
  return d3.range(pieces + 1).map((i) => [a[0] + ((b[0] - a[0]) * i) / pieces, a[1] + ((b[1] - a[1]) * i) / pieces]);
}

function corners(steps) {
  const [lon, lat] = [0, 1].map((axis) => d3.cumsum(steps.filter((_, i) => i % 2 === axis)));
  const ring = Array.from(lon, (x, i) => [x / ZONE_GRID, lat[i] / ZONE_GRID]);
  return d3.pairs(ring).flatMap(([a, b]) => along(a, b).slice(1));
}

function layOutGraph(scene, links) {
  const shown = [...scene.clusters.values()].slice(0, MOST_DISCS);
  const radius = d3.scaleSqrt([0, d3.max(shown, (c) => c.rows)], [0, 36]);
  const discs = new Map(shown.map(({ cluster, rows }) => [cluster, { cluster, r: Math.max(radius(rows), 3) }]));
  const between = d3.sort(
    links.filter(([a, b]) => a !== b && discs.has(a) && discs.has(b)),
    (link) => -link[2],
  );

  // Each cluster's few heaviest links show the structure; all of them would be a hairball.
  const degree = new Map();
  const count = (cluster) => degree.set(cluster, (degree.get(cluster) ?? 0) + 1).get(cluster);
  scene.links = between
    .filter(([a, b]) => Math.min(count(a), count(b)) <= 3)
    .map(([a, b, weight]) => ({ source: discs.get(a), target: discs.get(b), share: weight / between[0][2] }));
  scene.points = [...discs.values()];
  const landscape = innerWidth > innerHeight;
  d3.forceSimulation(scene.points)
    .force(
      "links",
      d3.forceLink(scene.links).distance((link) => link.source.r + link.target.r + 40),
    )
    .force("apart", d3.forceManyBody().strength(-260))
    .force(
      "touch",
      d3.forceCollide((disc) => disc.r + 5),
    )
    .force("x", d3.forceX().strength(landscape ? 0.06 : 0.16))
    .force("y", d3.forceY().strength(landscape ? 0.24 : 0.12))
    .stop()
    .tick(250);
  if (shown.length < scene.clusters.size) d3.select("#drawn").text(`The largest ${shown.length} clusters are drawn.`);
}

// Largest first, each cluster takes the colour that its neighbours use least, and of those the rarest so far.
function colour(scene, links) {
  const centres = d3.rollups(
    scene.points.filter((p) => p.cluster >= 0),
    (points) => [d3.median(points, (p) => p.x), d3.median(points, (p) => p.y)],
    (p) => p.cluster,
  );
  const neighbours = new Map([...scene.clusters.keys()].map((cluster) => [cluster, []]));
  const join = (a, b) =>
    neighbours.has(a) && neighbours.has(b) && neighbours.get(a).push(b) && neighbours.get(b).push(a);
  for (const [a, b] of links) join(a, b);
  if (centres.length > PALETTE.length) {
    const [[left, top], [right, bottom]] = bounds(scene.points);
    const stretch = 1e6 / (Math.max(right - left, bottom - top) || 1); // The triangulation's tolerances are absolute.
    const mesh = d3.Delaunay.from(
      centres,
      ([, [x]]) => (x - left) * stretch,
      ([, [, y]]) => (y - top) * stretch,
    );
    centres.forEach(([cluster], i) => {
      for (const j of mesh.neighbors(i)) if (j > i) join(cluster, centres[j][0]);
    });
  }
  const used = PALETTE.map(() => 0);
  for (const card of d3.sort(scene.clusters.values(), (card) => -(card.rows ?? 0))) {
    const taken = neighbours.get(card.cluster).map((other) => scene.clusters.get(other).colour);
    const best = d3.minIndex(PALETTE, (shade, i) => taken.filter((other) => other === shade).length * 1e6 + used[i]);
    card.colour = PALETTE[best];
    used[best] += 1;
  }
}
