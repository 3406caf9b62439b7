import {$, clamp, element} from "./common.js";

const MOST_ZOOM = 32, MARGIN = 14, DRAG_PIXELS = 4;
// A handle's cursor, and the edges that it moves: 0 is the left, 1 the top, 2 the right, 3 the bottom.
const HANDLES = {nw: [0, 1], n: [1], ne: [2, 1], e: [2], se: [2, 3], s: [3], sw: [0, 3], w: [0]};

const area = ([left, top, right, bottom]) => (right - left) * (bottom - top);

/** The corners in order, inside the image, a pixel apart at least, and as the file stores them. */
export function tidy(corners, size) {
  const [across, down] = size.map((side, axis) => {
    const low = clamp(Math.min(corners[axis], corners[axis + 2]), 0, side - 1);
    return [low, clamp(Math.max(corners[axis], corners[axis + 2]), low + 1, side)];
  });
  return [across[0], down[0], across[1], down[1]].map(edge => Math.round(edge * 100) / 100);
}

/** Move some edges, or without any the whole box, which then keeps its size. */
export function shifted(corners, edges, offset, size) {
  if (!edges) offset = offset.map((step, axis) => clamp(step, -corners[axis], size[axis] - corners[axis + 2]));
  return tidy(corners.map((edge, number) => edge + (!edges || edges.includes(number) ? offset[number % 2] : 0)), size);
}

/** The picture with its boxes, its zoom, and the mouse. It tells `listener` of `select`, `reshape` and `draw`. */
export class Stage {
  #size = [1, 1];
  #zoom = 1;
  #centre = [0, 0];
  #boxes = [];
  #selected = null;
  #drag = null;

  constructor(listener, colourOf) {
    Object.assign(this, {listener, colourOf});
    new ResizeObserver(() => this.#layOut()).observe($("stage"));
    Object.assign($("stage"), {
      onpointerdown: event => this.#press(event),
      onpointermove: event => this.#move(event),
      onpointerup: () => this.#release(),
      onpointercancel: () => { this.#drag = null; this.#paint(); },
      oncontextmenu: event => event.preventDefault(),
    });
    $("stage").addEventListener("wheel", event => {
      event.preventDefault();
      this.zoomBy(Math.exp(-clamp(event.deltaY, -100, 100) / 400), this.#point(event));
    }, {passive: false});
  }

  get dragging() { return this.#drag !== null; }
  get centre() { return this.#centre; }

  /** Screen pixels to one of the image's. */
  get scale() {
    const room = [$("stage").clientWidth, $("stage").clientHeight];
    return this.#zoom * Math.min(...room.map((length, axis) => Math.max(1, length - 2 * MARGIN) / this.#size[axis]));
  }

  open(picture, size) {
    $("picture").replaceWith(Object.assign(picture, {id: "picture", alt: "", draggable: false}));
    $("sheet").hidden = false;
    [this.#size, this.#zoom, this.#drag] = [size, 1, null];
    this.#layOut();
  }

  close() {
    $("sheet").hidden = true;
    this.#drag = null;
  }

  show(boxes, selected) {
    [this.#boxes, this.#selected] = [boxes, selected];
    this.#paint();
  }

  /** `anchor` stays where it is on the screen. Without one, it zooms to the selected box. */
  zoomBy(factor, anchor = null) {
    const before = this.#zoom;
    this.#zoom = clamp(before * factor, 1, MOST_ZOOM);
    if (anchor) this.#centre = anchor.map((at, axis) => at + (this.#centre[axis] - at) * before / this.#zoom);
    else this.follow(this.#selected);
    this.#layOut();
  }

  pan(pixels) {
    this.#centre = this.#centre.map((at, axis) => at + pixels[axis] / this.scale);
    this.#layOut();
  }

  follow(drawn) {
    if (drawn) this.#centre = [0, 1].map(axis => (drawn.box[axis] + drawn.box[axis + 2]) / 2);
    this.#layOut();
  }

  #layOut() {
    const room = [$("stage").clientWidth, $("stage").clientHeight], scale = this.scale;
    this.#centre = this.#size.map((side, axis) => {
      const reach = Math.min(side, (room[axis] - 2 * MARGIN) / scale) / 2;
      return clamp(this.#centre[axis], reach, side - reach);
    });
    const [left, top] = room.map((length, axis) => `${length / 2 - this.#centre[axis] * scale}px`);
    const [width, height] = this.#size.map(side => `${side * scale}px`);
    Object.assign($("sheet").style, {left, top, width, height});
  }

  #paint() {
    const {box, corners} = this.#drag ?? {};
    const nodes = this.#boxes.map(one => this.#node(one.name, one === box && corners || one.box, one === this.#selected));
    $("boxes").replaceChildren(...nodes, ...corners && !box ? [this.#node(null, corners, false)] : []);
  }

  #node(name, corners, selected) {
    const [left, top, right, bottom] = corners.map((edge, number) => 100 * edge / this.#size[number % 2]);
    const node = element("div", {className: "box"}, ...name === null ? [] : [element("span", {}, name || "no class yet")]);
    node.classList.toggle("selected", selected);
    node.classList.toggle("at-top", corners[1] * this.scale < 4);
    node.style.setProperty("--colour", this.colourOf(name));
    Object.assign(node.style, {left: `${left}%`, top: `${top}%`, width: `${right - left}%`, height: `${bottom - top}%`});
    for (const [compass, edges] of selected ? Object.entries(HANDLES) : []) {
      const [x, y] = [0, 1].map(axis => edges.includes(axis) ? "0" : edges.includes(axis + 2) ? "100%" : "50%");
      node.append(element("i", {edges}));
      Object.assign(node.lastChild.style, {left: x, top: y, cursor: `${compass}-resize`});
    }
    return node;
  }

  #point(event) {
    const frame = $("sheet").getBoundingClientRect();
    return [event.clientX - frame.left, event.clientY - frame.top].map(pixels => pixels / this.scale);
  }

  #press(event) {
    $("stage").focus({preventScroll: true});
    if ($("sheet").hidden) return;
    $("stage").setPointerCapture(event.pointerId);
    const box = event.target.closest(".selected") && this.#selected;
    this.#drag = {start: this.#point(event), pans: event.button !== 0, box, edges: event.target.edges};
  }

  #move(event) {
    const drag = this.#drag;
    if (!drag) return;
    const point = this.#point(event), offset = point.map((at, axis) => at - drag.start[axis]);
    if (drag.pans) return this.pan(offset.map(step => -step * this.scale));
    if (!drag.corners && Math.hypot(...offset) * this.scale < DRAG_PIXELS) return;
    drag.corners = drag.box ? shifted(drag.box.box, drag.edges, offset, this.#size) : tidy([...drag.start, ...point], this.#size);
    this.#paint();
  }

  #release() {
    const drag = this.#drag;
    this.#drag = null;
    if (!drag || drag.pans) return;
    if (!drag.corners) return drag.edges || this.listener.select(this.#under(drag.start));
    if (drag.box) this.listener.reshape(drag.box, drag.corners);
    else if ([0, 1].every(axis => drag.corners[axis + 2] - drag.corners[axis] > 1)) this.listener.draw(drag.corners);
    this.#paint();
  }

  /** The smallest box at the point, or the next larger one if that is selected already. */
  #under(point) {
    const reach = DRAG_PIXELS / this.scale;
    const holds = ({box}) => point.every((at, axis) => box[axis] - reach <= at && at <= box[axis + 2] + reach);
    const found = this.#boxes.filter(holds).sort((first, second) => area(first.box) - area(second.box));
    const next = found[0] === this.#selected && found.length > 1 ? 1 : 0;
    return found[next] ?? null;
  }
}
