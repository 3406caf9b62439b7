const $ = id => document.getElementById(id);
let number = 0, image = null, draft = null, start = null, asked = 0;

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

async function call(path, method, body) {
  try {
    const reply = await fetch(path, {method, body: body && JSON.stringify(body), headers: {"Content-Type": "application/json"}});
    const content = await reply.json();
    if (!reply.ok) throw new Error(content.detail);
    $("problem").textContent = "";
    return content;
  } catch (error) {
    $("problem").textContent = `${method === "PUT" ? "Not saved" : "Failed"}: ${error.message}`;
    throw error;
  }
}

function place(node, [left, top, right, bottom]) {
  const [across, down] = image.size.map(side => 100 / side);
  Object.assign(node.style, {
    left: `${left * across}%`, top: `${top * down}%`, width: `${(right - left) * across}%`, height: `${(bottom - top) * down}%`,
  });
  return node;
}

function show() {
  draft = null;
  $("draft").hidden = true;
  $("ranked").replaceChildren();
  const boxes = image?.boxes ?? [];
  $("boxes").replaceChildren(...boxes.map(one => Object.assign(place(element("div", element("span", one.name)), one.box), {className: "box"})));
  $("saved").replaceChildren(...boxes.map(one => element("div", one.name,
    Object.assign(element("button", "Remove"), {onclick: () => save(image.boxes.filter(other => other !== one))}))));
}

async function save(boxes) {
  const owner = image;
  await call(`images/${number}/boxes`, "PUT", boxes);
  owner.boxes = boxes;
  show();
}

const choose = name => draft && name && save([...image.boxes, {name, box: draft}]);

async function open(wanted) {
  const own = number = Math.min(Math.max(Math.trunc(wanted) || 0, 0), about.count - 1);
  image = null;
  show();
  $("number").value = number + 1;
  $("name").textContent = "";
  $("picture").src = `images/${number}/picture`;
  const opened = await call(`images/${number}`, "GET");
  if (own !== number) return;
  image = opened;
  $("picture").style.height = `min(100vh - 2rem, (100vw - 25rem) * ${image.size[1] / image.size[0]})`;
  $("name").textContent = image.id;
  show();
}

function point(event) {
  const frame = $("picture").getBoundingClientRect();
  const shares = [(event.clientX - frame.left) / frame.width, (event.clientY - frame.top) / frame.height];
  return shares.map((share, axis) => Math.min(Math.max(share, 0), 1) * image.size[axis]);
}

$("stage").onpointerdown = event => {
  if (!image) return;
  show();
  start = point(event);
  $("stage").setPointerCapture(event.pointerId);
};
$("stage").onpointermove = event => {
  if (!start || !image) return;
  const end = point(event);
  draft = [Math.min, Math.max].flatMap(pick => [0, 1].map(axis => pick(start[axis], end[axis])));
  place($("draft"), draft).hidden = false;
};
$("stage").onpointerup = async () => {
  start = null;
  if (!draft || draft[2] - draft[0] < 1 || draft[3] - draft[1] < 1) return show();
  const turn = ++asked, ranked = await call(`images/${number}/rank`, "POST", {box: draft});
  if (turn !== asked || !draft) return;
  $("ranked").replaceChildren(...ranked.map((one, place) => Object.assign(
    element("button", element("span", `${place + 1}. ${one.name}`), element("span", one.score.toFixed(2))), {onclick: () => choose(one.name)})));
};
$("other").onsubmit = event => {
  event.preventDefault();
  choose($("typed").value.trim());
  $("typed").value = "";
};
$("previous").onclick = () => open(number - 1);
$("next").onclick = () => open(number + 1);
$("number").onchange = () => open($("number").value - 1);
onkeydown = event => {
  if (event.target.tagName === "INPUT") return;
  ({ArrowLeft: $("previous"), ArrowRight: $("next")}[event.key] ?? $("ranked").children[event.key - 1])?.click();
};

const about = await call("about", "GET");
$("count").textContent = about.count;
$("classes").append(...about.classes.map(name => new Option(name)));
open(0);
