// Shows the frames of the live feed. Whatever comes from the fabric is set as text, never as markup.

import { Diagram } from "./diagram.js?token={token}";

const MOST_ROWS = 100;

const byId = (id) => document.getElementById(id);
const hex = (number) => `0x${number.toString(16)}`;
const request = (path, options) => fetch(`${path}?token={token}`, options);

let topology = { nodes: [], links: [] };
let names = new Map();
let frame = null;
let selectedLink = null;
// The sequence number of the explanation whose path is marked; by default, the newest with a path.
let markedExplanation = null;

const diagram = new Diagram(byId("diagram"), {
  onNode(node) {
    byId("filter").value = node.host ?? node.name;
    render();
  },
  onLink(link) {
    selectedLink = link.id;
    render();
  },
});

function element(name, className, ...children) {
  const made = Object.assign(document.createElement(name), { className });
  made.append(...children);
  return made;
}

const button = (label, onclick) => Object.assign(element("button", "", label), { onclick });
const endName = (end) => `${names.get(end.node)} port ${end.port}`;
const search = () => byId("filter").value.trim().toLowerCase();
const counted = (all) => (all > MOST_ROWS ? `the first ${MOST_ROWS} of ${all}` : `${all}`);

// A whole name finds only its own node: `host1` is not `host12`.
function matcher() {
  const wanted = search();
  const isWhole = topology.nodes.some((node) => (node.host ?? node.name).toLowerCase() === wanted);
  const fits = (text) => (isWhole ? `${text} `.startsWith(`${wanted} `) : text.includes(wanted));
  return (...texts) => texts.some((text) => text && fits(text.toLowerCase()));
}

function rate(bytesPerSecond) {
  if (!bytesPerSecond) return "";
  const power = Math.min(Math.max(Math.floor(Math.log10(bytesPerSecond) / 3), 0), 3);
  return `${(bytesPerSecond / 1000 ** power).toPrecision(3)} ${["B", "kB", "MB", "GB"][power]}/s`;
}

// Changes only the cells that differ, so that a click, the focus and a selection survive a frame.
function fill(id, rows) {
  const body = byId(id);
  const shown = rows.slice(0, MOST_ROWS);
  while (body.rows.length > shown.length) body.deleteRow(-1);
  shown.forEach(({ cells, className = "" }, index) => {
    const row = Object.assign(body.rows[index] ?? body.insertRow(), { className });
    cells.forEach((content, column) => {
      const cell = row.cells[column] ?? row.insertCell();
      if (cell.textContent !== String(content.label ?? content)) {
        cell.replaceChildren(content.label ? button(content.label) : content);
      }
      if (content.label) cell.firstChild.onclick = content.action;
    });
  });
}

function renderLinks(matches) {
  const states = new Map(frame.inactive);
  const traffic = new Map();
  for (const [link, bytes] of frame.traffic) traffic.set(link, (traffic.get(link) ?? 0) + bytes);
  const explanation = frame.explanations.find((it) => it.path && (markedExplanation ?? it.sequence) === it.sequence);
  const marked = new Set(explanation?.path.links);
  const stateClass = (id) => {
    if (states.has(id)) return states.get(id) === "DOWN" ? "down" : "training";
    return traffic.has(id) ? "busy" : "active";
  };
  const classOf = (id) => `${stateClass(id)}${marked.has(id) ? " marked" : ""}${id === selectedLink ? " selected" : ""}`;
  diagram.colour(classOf, (node) => search() !== "" && matches(node.name));

  const found = topology.links.filter((link) => link.id === selectedLink || matches(...link.ends.map(endName)));
  // In a short list nothing moves under the pointer; in a long one, what matters must come first.
  const rank = ({ id }) => (id === selectedLink ? 0 : states.has(id) ? 1 : 2);
  if (found.length > MOST_ROWS) found.sort((one, other) => rank(one) - rank(other));
  byId("link-count").textContent = counted(found.length);
  fill("links", found.slice(0, MOST_ROWS).map(({ id, ends, rate: linkRate }) => {
    const label = states.get(id) === "DOWN" ? "Restore" : "Cut";
    const action = () => request(`links/${id}/${label.toLowerCase()}`, { method: "POST" });
    const cells = [...ends.map(endName), linkRate, states.get(id) ?? "ACTIVE", rate(traffic.get(id)), { label, action }];
    return { cells, className: classOf(id) };
  }));
}

function renderQueuePairs(matches) {
  const found = frame.queue_pairs.filter((it) => matches(it.host, it.program, it.peer?.name));
  const beyond = frame.more_queue_pairs ? " or more; softib ls lists all" : "";
  byId("queue-pair-count").textContent = counted(found.length) + beyond;
  fill("queue-pairs", found.map((it) => ({
    className: it.state === "ERR" ? "failed" : "",
    cells: [
      it.host, `${it.program} (${it.process})`, hex(it.number), it.kind, it.state,
      it.peer ? `${it.peer.name} ${hex(it.peer.number)}` : "", it.sends, it.receives,
    ],
  })));
}

function explanationItem(it) {
  const circumstances = [
    new Date(it.time * 1000).toLocaleTimeString(),
    it.host,
    it.process !== null && `process ${it.process}`,
    it.queue_pair !== null && `queue pair ${hex(it.queue_pair)}`,
    it.count > 1 && `${it.count} times`,
  ];
  const mark = () => {
    markedExplanation = it.sequence;
    render();
  };
  return element(
    "li", it.severity,
    element("b", "", it.rule), " ", element("small", "", circumstances.filter(Boolean).join(", ")),
    element("p", "", it.text),
    it.fix ? element("p", "", element("small", "", `Fix: ${it.fix}`)) : "",
    it.path ? button("Mark its path", mark) : "",
  );
}

function renderExplanations() {
  const list = byId("explanations");
  const version = frame.explanations.map((it) => `${it.sequence}:${it.count}`).join();
  if (list.dataset.version === version) return;
  list.dataset.version = version;
  list.replaceChildren(...frame.explanations.map(explanationItem));
}

function render() {
  if (!frame) return;
  const hosts = new Set(topology.nodes.map((node) => node.host).filter((host) => host !== null)).size;
  const switches = topology.nodes.filter((node) => node.host === null).length;
  byId("summary").textContent =
    `hosts: ${hosts} · switches: ${switches} · links: ${topology.links.length}, ${frame.inactive.length} not active`;
  fill("services", (frame.status?.services ?? []).map((it) => ({
    className: it.state,
    cells: [it.name, it.state, it.pid ?? "", it.restarts],
  })));
  const matches = matcher();
  renderLinks(matches);
  renderQueuePairs(matches);
  renderExplanations();
}

async function loadTopology() {
  topology = await (await request("topology")).json();
  names = new Map(topology.nodes.map((node) => [node.id, node.name]));
  diagram.draw(topology, (link) => link.ends.map(endName).join(" – "));
}

const feed = new EventSource("events?token={token}");
feed.onmessage = async (message) => {
  const shape = frame?.shape;
  frame = JSON.parse(message.data);
  byId("connection").textContent = "";
  if (frame.shape !== shape) await loadTopology();
  render();
};
feed.onerror = () => {
  byId("connection").textContent = "The fabric does not answer.";
};
byId("filter").oninput = render;
