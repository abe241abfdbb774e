// Draws the topology in tiers: adapters at the bottom, each switch by its distance from them.

const MARGIN = 40;
const NODE_SIZE = 16;
const LABEL_WIDTH = 44;
const LETTER_WIDTH = 7;
const DENSE_LINKS = 300;
const MOST_NOTABLE = 12;

function shape(name, attributes, parent) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  return parent.appendChild(element);
}

// A breadth-first walk keeps each switch near the nodes below it.
function tiers({ nodes, links }) {
  const neighbours = new Map(nodes.map((node) => [node.id, []]));
  for (const { ends: [one, other] } of links) {
    neighbours.get(one.node).push(other.node);
    neighbours.get(other.node).push(one.node);
  }
  const adapters = nodes.filter((node) => node.host !== null).map((node) => node.id);
  const firstSwitch = (id) => neighbours.get(id)[0] ?? -1;
  let tier = adapters.sort((one, other) => firstSwitch(one) - firstSwitch(other));
  const placed = new Set();
  const result = [];
  while (tier.length > 0) {
    result.push(tier);
    tier.forEach((id) => placed.add(id));
    tier = [...new Set(tier.flatMap((id) => neighbours.get(id)))].filter((id) => !placed.has(id));
  }
  const apart = nodes.map((node) => node.id).filter((id) => !placed.has(id));
  return apart.length > 0 ? [...result, apart] : result;
}

export class Diagram {
  constructor(svg, { onNode, onLink }) {
    Object.assign(this, { svg, onNode, onLink, lines: new Map(), places: new Map(), notable: new Set() });
    this.showAll();
    svg.addEventListener("wheel", (event) => this.zoom(event), { passive: false });
    svg.addEventListener("pointermove", (event) => event.buttons && this.look(this.left + event.movementX, this.scale));
    svg.addEventListener("dblclick", () => this.showAll());
    new ResizeObserver(() => this.look(this.left, this.scale)).observe(svg);
  }

  draw(topology, describeLink) {
    this.svg.replaceChildren();
    this.svg.classList.toggle("dense", topology.links.length > DENSE_LINKS);
    const [linkLayer, nodeLayer] = [0, 1].map(() => shape("g", {}, this.svg));
    this.labelLayer = shape("g", {}, this.svg);
    const nodes = new Map(topology.nodes.map((node) => [node.id, node]));
    const rows = tiers(topology);
    this.places = new Map(rows.flatMap((row, level) => row.map((id, index) => {
      const node = nodes.get(id);
      const box = shape("rect", { rx: 3, class: node.host === null ? "switch" : "" }, nodeLayer);
      shape("title", {}, box).textContent = node.name;
      box.onclick = () => this.onNode(node);
      const up = level / Math.max(rows.length - 1, 1);
      return [id, { node, box, across: (index + 0.5) / row.length, up, share: 1 / row.length }];
    })));
    this.lines = new Map(topology.links.map((link) => {
      const line = shape("line", {}, linkLayer);
      shape("title", {}, line).textContent = describeLink(link);
      line.onclick = () => this.onLink(link);
      return [link.id, { line, ends: link.ends.map((end) => this.places.get(end.node)) }];
    }));
    this.arrange();
  }

  // `classOf` gives a link's classes, and `isFound` says whether a node matches the search.
  colour(classOf, isFound) {
    const notable = new Set();
    for (const [id, { line, ends }] of this.lines) {
      const classes = classOf(id);
      if (/down|marked|selected/.test(classes)) ends.forEach((end) => notable.add(end));
      if (line.getAttribute("class") === classes) continue;
      line.setAttribute("class", classes);
      if (classes !== "active") line.parentNode.append(line);
    }
    for (const place of this.places.values()) {
      if (place.box.classList.toggle("found", isFound(place.node))) notable.add(place);
    }
    this.notable = notable.size > MOST_NOTABLE ? new Set() : notable;
    this.label();
  }

  showAll() {
    this.look(0, 1);
  }

  // Zooming stretches the tiers sideways, so that all of them stay in view.
  zoom(event) {
    event.preventDefault();
    const pointer = event.clientX - this.svg.getBoundingClientRect().left;
    const scale = Math.min(Math.max(this.scale * Math.exp(-event.deltaY / 300), 1), Math.max(this.places.size / 4, 1));
    this.look(pointer - (pointer - this.left) * scale / this.scale, scale);
  }

  look(left, scale) {
    this.scale = scale;
    this.left = Math.min(Math.max(left, this.svg.clientWidth * (1 - scale)), 0);
    this.pendingFrame ??= requestAnimationFrame(() => {
      this.pendingFrame = null;
      this.arrange();
    });
  }

  arrange() {
    const { clientWidth: width, clientHeight: height } = this.svg;
    for (const place of this.places.values()) {
      place.x = this.left + place.across * width * this.scale;
      place.y = height - MARGIN - place.up * (height - 2 * MARGIN);
      const room = place.share * width * this.scale;
      const size = Math.max(Math.min(NODE_SIZE, room * 0.7), 0.5);
      const box = { x: place.x - size / 2, y: place.y - NODE_SIZE / 2, width: size, height: NODE_SIZE };
      for (const [key, value] of Object.entries(box)) place.box[key].baseVal.value = value;
    }
    for (const { line, ends: [one, other] } of this.lines.values()) {
      line.x1.baseVal.value = one.x;
      line.y1.baseVal.value = one.y;
      line.x2.baseVal.value = other.x;
      line.y2.baseVal.value = other.y;
    }
    this.label();
  }

  // Where there is no room for every name, those that are found or in trouble still get theirs.
  label() {
    const width = this.svg.clientWidth;
    this.labelLayer?.replaceChildren();
    for (const place of this.places.values()) {
      const { node, x, y } = place;
      const room = place.share * width * this.scale;
      if (x < 0 || x > width || (room < LABEL_WIDTH && !this.notable.has(place))) continue;
      const name = node.host ?? node.name;
      const fits = room < LABEL_WIDTH ? name.length : Math.floor(room / LETTER_WIDTH);
      const words = name.length > fits ? `${name.slice(0, fits - 1)}…` : name;
      const half = words.length * LETTER_WIDTH / 2;
      const where = { x: Math.min(Math.max(x, half), width - half), y: node.host === null ? y - 14 : y + 24 };
      shape("text", { ...where, "font-size": 12 }, this.labelLayer).textContent = words;
    }
  }
}
