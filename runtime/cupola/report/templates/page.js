// Zooming, tracing and filtering. The page reads the same without them.
const graph = document.getElementById("graph");
const canvas = graph.parentElement;
const nodes = new Map([...graph.querySelectorAll(".node")].map((node) => [node.dataset.id, node]));
const edgesAt = { from: new Map(), to: new Map() };
for (const [end, edges] of Object.entries(edgesAt)) {
  for (const id of nodes.keys()) edges.set(id, []);
  for (const edge of graph.querySelectorAll(".edge")) edges.get(edge.dataset[end]).push(edge);
}

function trace(id) {
  for (const element of graph.querySelectorAll(".traced")) element.classList.remove("traced");
  graph.classList.toggle("tracing", Boolean(id));
  if (!id) return;
  for (const [near, far] of [["from", "to"], ["to", "from"]]) {
    const reached = new Set([id]);
    for (const each of reached) {
      nodes.get(each).classList.add("traced");
      for (const edge of edgesAt[near].get(each)) {
        edge.classList.add("traced");
        reached.add(edge.dataset[far]);
      }
    }
  }
}
for (const [id, node] of nodes) {
  for (const event of ["mouseenter", "focus"]) node.addEventListener(event, () => trace(id));
  for (const event of ["mouseleave", "blur"]) node.addEventListener(event, () => trace(null));
}

function zoom(factor) {
  const whole = graph.viewBox.baseVal;
  const before = graph.getBoundingClientRect().width / whole.width;
  const fitting = Math.min(1, canvas.clientWidth / whole.width, (0.77 * innerHeight) / whole.height);
  const scale = factor ? Math.min(2, Math.max(fitting / 2, before * factor)) : fitting;
  const halves = [canvas.clientWidth / 2, canvas.clientHeight / 2];
  const middle = [canvas.scrollLeft + halves[0], canvas.scrollTop + halves[1]];
  graph.classList.remove("fits");
  graph.setAttribute("width", whole.width * scale);
  graph.setAttribute("height", whole.height * scale);
  canvas.scrollTo(...middle.map((place, axis) => (place * scale) / before - halves[axis]));
}
for (const button of document.querySelectorAll("[data-zoom]")) {
  button.parentElement.hidden = false;
  button.addEventListener("click", () => zoom(Number(button.dataset.zoom)));
}

// A large graph may have nothing in its top left corner.
function reveal(node) {
  const [box, frame] = [node.getBoundingClientRect(), canvas.getBoundingClientRect()];
  canvas.scrollBy(box.left - frame.left - 20, box.top - frame.top - frame.height / 2);
}
const lefts = [...nodes.values()].map((node) => node.transform.baseVal[0].matrix.e);
if (nodes.size) reveal([...nodes.values()][lefts.indexOf(Math.min(...lefts))]);

const filter = document.getElementById("filter");
filter.hidden = false;
filter.addEventListener("input", () => {
  const wanted = filter.value.toLowerCase();
  for (const entry of document.querySelectorAll("nav .entry")) {
    const id = entry.hash.slice(1);
    entry.hidden = !entry.title.toLowerCase().includes(wanted);
    nodes.get(id).classList.toggle("unmatched", entry.hidden);
  }
  const first = graph.querySelector(".node:not(.unmatched)");
  if (first) reveal(first);
});
