const $ = (id) => document.getElementById(id);
const pictures = [], ticks = [];
let card, token = "", score = null, fileName = "photo.jpg", lastUpload = Promise.resolve();

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

async function ask(path, body) {
  const headers = { "Content-Type": "application/octet-stream", ...(token && { Authorization: `Bearer ${token}` }) };
  const response = await fetch(path, { method: body ? "POST" : "GET", body, headers });
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({ detail: `The server answered ${response.status}.` }));
  throw Object.assign(new Error(detail), { status: response.status });
}

async function open() {
  try {
    card = await (await ask("model")).json();
  } catch (error) {
    $("login").hidden = error.status !== 401;
    $("failure").hidden = error.status === 401 && !token;
    $("failure").textContent = error.status === 401 ? "That is not the token." : error.message;
    return;
  }
  const names = card.classes.names, ap = card.scores.bbox?.AP;
  document.title = `${card.architecture.name} · Foveal`;
  $("name").textContent = card.architecture.name;
  $("facts").textContent = [
    `${names.length} ${names.length === 1 ? "class" : "classes"}`,
    `input ${[...card.preparation.size].reverse().join(" × ")}`,
    card.tile && `tiles of ${card.tile} px`,
    ap >= 0 && ap !== null && `box AP ${ap.toFixed(3)} in validation`,
  ].filter(Boolean).join(" · ");
  names.forEach((name, index) => {
    const box = element("input", { type: "checkbox", checked: true, onchange: update });
    const count = element("span", { className: "count" });
    box.style.accentColor = colourOf(index);
    ticks.push({ name, box, count, threshold: card.class_thresholds[index] ?? card.threshold });
    $("classes").append(element("label", {}, box, name, count));
  });
  $("login").hidden = $("failure").hidden = true;
  document.querySelector("main").hidden = false;
  for (const link of document.querySelectorAll("a")) link.hidden = Boolean(token);
  update();
}

// A picture is predicted once, at the lowest threshold, so that the slider needs no request.
async function predict(file, figure, status) {
  try {
    const lowest = Math.min($("score").min, ...ticks.map((tick) => tick.threshold));
    const { width, height, objects } = await (await ask(`predict?score=${lowest}`, file)).json();
    const href = URL.createObjectURL(await (await ask("preview", file)).blob());
    const svg = shape("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": file.name });
    const layer = shape("g", {});
    svg.append(shape("image", { href, width, height, preserveAspectRatio: "none" }), layer);
    figure.prepend(svg);
    pictures.push({ objects, layer, status, unit: Math.max(width, height) / 48, drawn: new Map() });
    fileName = file.name;
    update();
  } catch (error) {
    Object.assign(status, { className: "error", textContent: error.message.replace(/^image: /, "") });
  }
}

function add(files) {
  if (!card) return;
  const figures = [...files].map((file) => {
    const status = element("span", { textContent: "Predicting…" });
    const figure = element("figure", { className: "card" }, element("figcaption", {}, element("b", {}, file.name), status));
    lastUpload = lastUpload.then(() => predict(file, figure, status));
    return figure;
  });
  $("pictures").prepend(...figures);
}

function update() {
  const byName = new Map(ticks.map((tick) => [tick.name, tick])), all = [];
  for (const { objects, layer, status, unit, drawn } of pictures) {
    const shown = objects.filter((object) => {
      const tick = byName.get(object.class);
      return tick.box.checked && object.score >= (score ?? tick.threshold) - 1e-7;
    });
    for (const object of shown) if (!drawn.has(object)) drawn.set(object, drawObject(object, card.classes, unit));
    layer.replaceChildren(...shown.map((object) => drawn.get(object)).reverse());
    status.textContent = [...tally(shown)].map(([name, count]) => `${count} ${name}`).join(", ") || "no objects";
    all.push(...shown);
  }
  const totals = tally(all), own = new Set(ticks.map((tick) => tick.threshold.toFixed(2)));
  for (const { name, count } of ticks) count.textContent = totals.get(name) ?? "";
  $("score").value = score ?? card.threshold;
  $("shown").textContent = score?.toFixed(2) ?? (own.size > 1 ? "each class's own" : [...own][0]);
  $("own").hidden = score === null;
  $("curl").textContent = curlLine();
  $("copy").textContent = "Copy";
}

function tally(objects) {
  const counts = new Map();
  for (const object of objects) counts.set(object.class, (counts.get(object.class) ?? 0) + 1);
  return new Map([...counts].sort((one, other) => other[1] - one[1]));
}

function curlLine() {
  const quoted = (word) => (/^[\w@=./:-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  const url = new URL("predict", location.href), chosen = ticks.filter((tick) => tick.box.checked);
  if (score !== null) url.searchParams.set("score", score);
  if (chosen.length < ticks.length) for (const { name } of chosen) url.searchParams.append("classes", name);
  // curl reads a comma or a semicolon in a file's name as its own syntax.
  const file = /[,;"]/.test(fileName) ? `"${fileName.replace(/["\\]/g, "\\$&")}"` : fileName;
  const header = token ? ' -H "Authorization: Bearer $FOVEAL_TOKEN"' : "";
  return `curl${header} -F ${quoted(`image=@${file}`)} ${quoted(url.href)}`;
}

$("login").onsubmit = (event) => {
  event.preventDefault();
  token = $("token").value.trim();
  open();
};
$("score").oninput = () => {
  score = $("score").valueAsNumber;
  update();
};
$("own").onclick = () => {
  score = null;
  update();
};
// Browsers keep navigator.clipboard from a page that another machine serves without HTTPS.
$("copy").onclick = () => {
  getSelection().selectAllChildren($("curl"));
  if (document.execCommand("copy")) $("copy").textContent = "Copied";
};
$("files").onchange = () => {
  add($("files").files);
  $("files").value = "";
};
document.onpaste = (event) => add(event.clipboardData.files);
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.toggle("dragging", event.type === "dragover");
  if (event.type === "drop") add(event.dataTransfer.files);
};
open();
