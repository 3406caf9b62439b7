import {call} from "./common.js";

const RETRY_MS = 2000;
const text = box => JSON.stringify([box.name, box.box]);

export const same = (first, second) => text(first) === text(second);
const without = (boxes, others) => boxes.filter(box => !others.some(other => same(box, other)));

/** One image's boxes, with their history. Each change is sent until the server has it. */
export class Draft {
  #past = [];
  #future = [];
  #lastGesture = null;
  #unconfirmed = [];  // sent without an answer, so the server may have them
  #marked = null;     // a change of `done` that is yet to be saved
  #saving = null;
  dirty = false;
  problem = "";

  /** `changed` is called whenever there is something new to show, with the server's reply if there is one. */
  constructor(place, opened, changed) {
    Object.assign(this, {place, changed, id: opened.id, size: opened.size, boxes: []});
    this.adopt(opened);
  }

  get busy() { return this.dirty || this.#saving !== null; }
  get canUndo() { return this.#past.length > 0; }
  get canRedo() { return this.#future.length > 0; }

  isSaved(box) { return this.known.some(other => same(box, other)); }

  /** Take the server's boxes. Returns whether they differ. Those that stay are the same objects as before. */
  adopt({boxes, done, saved = true}) {
    const differ = without(boxes, this.boxes).length + without(this.boxes, boxes).length > 0;
    this.boxes = boxes.map(box => this.boxes.find(own => same(box, own)) ?? box);
    Object.assign(this, {known: this.boxes, done, saved});
    if (differ) [this.#past, this.#future] = [[], []];  // or an undo would remove what another tab has drawn
    return differ;
  }

  /** Changes with the same `gesture` are undone together. */
  change(boxes, gesture = null) {
    if (gesture === null || gesture !== this.#lastGesture) this.#past.push(this.boxes);
    this.#future = [];
    this.#set(boxes, gesture);
  }

  undo() { this.#travel(this.#past, this.#future); }
  redo() { this.#travel(this.#future, this.#past); }

  /** Resolves to whether it was saved. */
  mark(done) {
    this.done = this.#marked = done;
    return this.#set(this.boxes);
  }

  #travel(from, to) {
    if (!from.length) return;
    to.push(this.boxes);
    this.#set(from.pop());
  }

  #set(boxes, gesture = null) {
    Object.assign(this, {boxes, dirty: true});
    this.#lastGesture = gesture;
    const saving = this.#save();
    this.changed(this);
    return saving;
  }

  #save() {
    return this.#saving ??= this.#send().then(reply => {
      this.#saving = null;
      this.changed(this, reply);
      if (this.dirty) setTimeout(() => this.dirty && this.#save(), this.problem ? RETRY_MS : 0);
      return !this.problem;
    });
  }

  /** One request at a time, so that a slow one cannot overtake a later one. */
  async #send() {
    let reply;
    while (this.dirty) {
      const [boxes, done] = [this.boxes, this.#marked];
      const removed = without([...this.known, ...this.#unconfirmed], boxes);
      const added = without(boxes, this.known.filter(box => !this.#unconfirmed.some(other => same(box, other))));
      this.dirty = false;
      try {
        reply = await call(`images/${this.place}`, "PUT", {boxes, added, removed, done});
      } catch (error) {
        this.#unconfirmed = [...added, ...removed];
        Object.assign(this, {dirty: true, problem: error.message});
        return;
      }
      this.#unconfirmed = [];
      if (this.#marked === done) this.#marked = null;
      Object.assign(this, {known: boxes, saved: true, problem: ""});
      if (!this.dirty) this.adopt(reply);
    }
    return reply;
  }
}
