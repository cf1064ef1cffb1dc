"use strict";
const palette = document.documentElement.dataset.palette.split(" ");
const colourOf = (index) => palette[index % palette.length];

function shape(tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return node;
}

// COCO's compressed counts: five bits a character, and from the fourth run on, differences from two runs before.
function runsOf(counts) {
  const runs = [];
  for (let at = 0; at < counts.length; ) {
    let run = 0, scale = 1, code;
    do {
      code = counts.charCodeAt(at++) - 48;
      run += (code & 31) * scale;
      scale *= 32;
    } while (code & 32);
    runs.push(run - (code & 16 ? scale : 0) + (runs.length > 2 ? runs.at(-2) : 0));
  }
  return runs;
}

// For each column that holds any of the mask, the rows at which it starts and ends, in turn.
function columnsOf({ size: [height], counts }) {
  const columns = new Map();
  let at = 0;
  runsOf(counts).forEach((run, index) => {
    const end = at + run;
    while (index % 2 && at < end) {
      const x = Math.floor(at / height), top = at % height, bottom = Math.min(top + end - at, height);
      columns.set(x, [...(columns.get(x) ?? []), top, bottom]);
      at += bottom - top;
    }
    at = end;
  });
  return columns;
}

function drawMask(mask) {
  const columns = columnsOf(mask), pairs = (rows, draw) => rows.map((y, at) => (at % 2 ? draw(rows[at - 1], y) : "")).join("");
  // Two columns differ between each odd and even one of their rows, sorted together.
  const border = (x) => [...(columns.get(x - 1) ?? []), ...(columns.get(x) ?? [])].sort((one, other) => one - other);
  let inside = "", edge = "";
  for (const [x, rows] of columns) {
    inside += pairs(rows, (top, bottom) => `M${x} ${top}h1V${bottom}h-1z`);
    edge += rows.map((y) => `M${x} ${y}h1`).join("");
    for (const side of columns.has(x + 1) ? [x] : [x, x + 1]) edge += pairs(border(side), (top, bottom) => `M${side} ${top}V${bottom}`);
  }
  return [shape("path", { class: "mask", d: inside }), shape("path", { class: "edge", d: edge })];
}

function drawKeypoints(points, links, radius) {
  const shows = (point) => point[2] >= Number(document.documentElement.dataset.drawnFrom);
  const lines = links.map((ends) => ends.map((end) => points[end])).filter((ends) => ends.every(shows));
  return [
    ...lines.map(([[x1, y1], [x2, y2]]) => shape("line", { class: "link", x1, y1, x2, y2 })),
    ...points.filter(shows).map(([cx, cy]) => shape("circle", { class: "keypoint", cx, cy, r: radius })),
  ];
}

// `unit` is the height of a caption, in the image's pixels.
function drawObject(object, classes, unit) {
  const group = shape("g", { class: "object", color: colourOf(classes.names.indexOf(object.class)) });
  const [x1, y1, x2, y2] = object.box;
  const corners = object.corners ?? [[x1, y1], [x2, y1], [x2, y2], [x1, y2]];
  if (object.mask) group.append(...drawMask(object.mask));
  group.append(shape("polygon", { class: "outline", points: corners.flat().join(" ") }));
  if (object.keypoints) group.append(...drawKeypoints(object.keypoints, classes.skeleton.links ?? [], unit / 4));
  const place = { x: x1 + unit / 8, y: Math.max(unit, y1 - unit / 4), "font-size": unit };
  group.append(shape("text", place, `${object.class} ${object.score.toFixed(2)}`));
  return group;
}
