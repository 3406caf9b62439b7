import {$, address, call, clamp, complain, counted, element, interval} from "./common.js";
import {Draft, same} from "./draft.js";
import {Stage, shifted, tidy} from "./stage.js";

const POLL_MS = 500, NOTICE_MS = 2500, TOO_SOON_MS = 700;
const BUTTONS = 30, NUDGE_PIXELS = 3, PAN_PIXELS = 80, ZOOM_STEP = 1.5, NEW_BOX_PIXELS = 80;
const ARROWS = {ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1]};
const PANS = {a: [-1, 0], d: [1, 0], w: [0, -1], s: [0, 1]};
const FIT_STATES = {loading: "Loading the models\u2026", fitting: "Renewing the fit\u2026", measuring: "Measuring the F1\u2026"};

const spelling = name => name.normalize().replaceAll("_", " ").trim().split(/\s+/).join(" ").toLowerCase();

export function correctTab(about) {
  const unsent = new Map();  // drafts that the server does not have yet, by place
  const colours = new Map(about.classes.slice(0, BUTTONS).map((name, number) => [name, number]));
  const stage = new Stage({select, draw, reshape: (drawn, box) => replace(drawn, {box})}, colourOf);
  let place = null, draft = null, selected = null, ranked = null, touched = false, renewedAt = -Infinity, rankings = 0;
  let usualName = about.listed && !about.ranks ? about.classes[0] : "";

  function colourOf(name) {
    if (!name) return "#fff";
    if (!colours.has(name)) colours.set(name, colours.size);
    return `oklch(.85 .19 ${(100 + colours.get(name) * 137.5) % 360})`;
  }

  async function open(wanted) {
    const own = place = clamp(wanted, 0, about.count - 1), picture = new Image();
    address.set("image", $("number").value = place + 1);
    draft = selected = null;
    picture.src = `images/${place}/picture`;
    try {
      const [opened, shown] = await Promise.all([unsent.get(own) ?? call(`images/${own}`), picture.decode().then(() => true, () => false)]);
      if (own !== place) return;
      if (!shown) throw new Error("its picture did not load");
      [draft, ranked, touched] = [opened instanceof Draft ? opened : new Draft(own, opened, changed), null, false];
      stage.open(picture, draft.size);
      if (!unsent.size) complain("");
    } catch (error) {
      if (own !== place) return;
      stage.close();
      complain(`Image ${own + 1} cannot be shown: ${error.message}`);
    }
    render();
    if (own + 1 < about.count) new Image().src = `images/${own + 1}/picture`;
  }

  function changed(which, reply) {
    if (which.busy) unsent.set(which.place, which);
    else unsent.delete(which.place);
    const failed = [...unsent.values()].find(one => one.problem);
    if (failed) complain(`Image ${failed.place + 1} is not saved: ${failed.problem} Trying again.`);
    else if (reply) complain(reply.warning);
    $("saving").textContent = failed ? "Not saved" : unsent.size ? "Saving\u2026" : "Saved";
    $("saving").className = failed ? "unsaved" : "";
    if (reply) showStatus(reply.status);
    if (which === draft) render();
  }

  function choices() {
    if (selected && ranked) return ranked.map(one => one.name);
    const own = draft?.boxes.map(one => one.name).filter(Boolean).sort() ?? [];
    return about.classes.length <= BUTTONS ? [...new Set([...about.classes, ...own])] : [...new Set(own)];
  }

  function button(name, pressed, onclick, ...children) {
    const made = element("button", {ariaPressed: pressed, onclick}, ...children);
    made.style.setProperty("--colour", colourOf(name));
    return made;
  }

  function render() {
    const boxes = draft?.boxes ?? [];
    selected = boxes.find(one => selected && same(one, selected)) ?? null;
    stage.show(boxes, selected);
    $("name").textContent = draft?.id ?? "";
    $("finished").checked = Boolean(draft?.done);
    const usable = {done: draft, finished: draft, undo: draft?.canUndo, redo: draft?.canRedo, clear: boxes.length};
    for (const id in usable) $(id).disabled = !usable[id];
    $("classes").replaceChildren(...choices().map((name, number) => {
      const score = selected && ranked?.[number] ? ` ${ranked[number].score.toFixed(2)}` : "";
      const label = number < 9 ? `${number + 1}. ${name}` : name;
      return button(name, name === (selected?.name ?? usualName), () => rename(name), label, element("small", {}, score));
    }));
    $("list").replaceChildren(...boxes.map(one => {
      const state = draft.isSaved(one) ? "" : draft.problem ? " (not saved)" : " (saving)";
      const mark = element("small", {className: draft.problem ? "unsaved" : ""}, state);
      const row = button(one.name, one === selected, () => { select(one); stage.follow(one); }, one.name || "no class yet", mark);
      return element("div", {}, row, element("button", {onclick: () => remove(one)}, "Remove"));
    }));
  }

  function select(drawn) {
    [selected, ranked, touched] = [drawn, about.ranks ? [] : null, true];  // the keys wait for the ranking, which reorders them
    render();
    if (drawn && about.ranks) rank(drawn);
  }

  async function rank({box}) {
    const own = ++rankings;
    const found = await call(`images/${place}/rank`, "POST", {box}).catch(error => tell(`No ranking: ${error.message}`));
    if (own !== rankings) return;
    ranked = found ?? null;
    render();
  }

  function draw(box) {
    const drawn = {name: usualName, box};
    if (!draft) return;
    if (!draft.boxes.some(one => same(one, drawn))) draft.change([...draft.boxes, drawn]);
    select(drawn);
  }

  function drawInTheMiddle() {
    const reach = NEW_BOX_PIXELS / 2 / stage.scale, [x, y] = stage.centre;
    draw(tidy([x - reach, y - reach, x + reach, y + reach], draft.size));
  }

  function replace(drawn, changes, gesture = null) {
    const next = selected = {...drawn, ...changes};
    if (draft && !same(next, drawn)) draft.change(draft.boxes.map(one => one === drawn ? next : one), gesture);
  }

  function remove(drawn) {
    draft.change(draft.boxes.filter(one => one !== drawn));
  }

  function rename(name) {
    if (!about.ranks) usualName = name;
    if (selected) replace(selected, {name});
    render();
  }

  /** Returns whether the name could be used. */
  function renameAsTyped(typed) {
    const known = [...about.classes, ...choices()], starting = about.classes.filter(name => spelling(name).startsWith(spelling(typed)));
    const name = known.find(one => one === typed) ?? known.find(one => spelling(one) === spelling(typed))
      ?? (about.listed ? starting.length === 1 && starting[0] : typed);
    if (name) rename(name);
    else tell(`\u201c${typed}\u201d is not in the class list. To add it, run the flow again with a longer list.`);
    return Boolean(name);
  }

  async function finish() {
    if (!draft || performance.now() - renewedAt < TOO_SOON_MS) return;  // nobody has seen the new boxes yet
    const own = draft, unnamed = own.boxes.find(one => !one.name);
    if (unnamed) {
      select(unnamed);
      return tell("This box needs a class first.");
    }
    if (!await own.mark(true) || own !== draft) return;
    if (place + 1 < about.count) open(place + 1);
    else tell("That was the last image.");
  }

  function tell(text) {
    Object.assign($("notice"), {textContent: text, hidden: false});
    clearTimeout(tell.timer);
    tell.timer = setTimeout(() => { $("notice").hidden = true; }, NOTICE_MS + 30 * text.length);
  }

  function showStatus({finished, fit}) {
    $("progress").textContent = `${counted(finished, "image")} finished`;
    if (!fit) return;
    const quality = fit.quality, needy = quality?.needs_examples.slice(0, 4).join(", ");
    $("f1").textContent = quality?.f1 ? `Estimated F1 ${interval(quality.f1)}` : "";
    $("f1").title = quality?.basis ?? "";
    $("fit").textContent = fit.problem ? `The fit has stopped: ${fit.problem}` : FIT_STATES[fit.state]
      ?? (quality?.f1 ? `Fitted on ${counted(fit.learnt, "image")}.${needy ? ` Needs more: ${needy}.` : ""}` : "The F1 is estimated from the second image on.");
  }

  /** Take up a newer fit's boxes while the person has not begun, and whatever another tab has saved. */
  async function poll() {
    const own = draft, before = own?.boxes;
    if (!$("correct").hidden && !document.hidden) {
      await call("status").then(showStatus, () => {});
      const opened = own && !own.busy && await call(`images/${own.place}`).catch(() => null);
      const idle = own === draft && !own?.busy && own?.boxes === before && !stage.dragging;
      if (opened && idle && (opened.saved || !touched)) {
        const wasDone = own.done, differ = own.adopt(opened);
        if (differ) {
          renewedAt = performance.now();
          tell(opened.saved ? "Another tab has changed these boxes." : "These boxes are from the renewed fit.");
        }
        if (differ || wasDone !== own.done) render();
      }
    }
    setTimeout(poll, POLL_MS);
  }

  function arrow(direction, event) {
    if (!selected) return event.altKey ? false : direction[0] ? open(place + direction[0]) : cycle(direction[1]);
    const edges = event.shiftKey ? [2, 3] : event.altKey ? [0, 1] : null;
    const step = NUDGE_PIXELS * (event.repeat ? 3 : 1) / stage.scale;
    const box = shifted(selected.box, edges, direction.map(sign => sign * step), draft.size);
    replace(selected, {box}, `nudge ${draft.boxes.indexOf(selected)} ${edges}`);
    stage.follow(selected);
  }

  /** After the last box it returns false, so that Tab goes on to the buttons. */
  function cycle(step) {
    const boxes = draft?.boxes ?? [];
    select(boxes[selected ? boxes.indexOf(selected) + step : step > 0 ? 0 : boxes.length - 1] ?? null);
    stage.follow(selected);
    return selected !== null;
  }

  /** Returns whether the key was used. */
  function key(event) {
    const {target} = event, name = event.key.length === 1 ? event.key.toLowerCase() : event.key;
    const typing = target === $("typed") || target === $("number");
    if (typing) {
      const sideways = ARROWS[name]?.[0] && !target.value;
      if (!sideways && !["Escape", "PageUp", "PageDown"].includes(name)) return false;
      $("typed").value = "";
      $("stage").focus();
      if (name === "Escape") return true;
    }
    if (event.ctrlKey || event.metaKey) {
      if (name !== "z" && name !== "y") return false;
      draft?.[name === "y" || event.shiftKey ? "redo" : "undo"]();
      return true;
    }
    const onStage = target === $("stage") || target === document.body;
    if (name in ARROWS) return arrow(ARROWS[name], event) !== false;
    if (name === "Tab") return onStage && cycle(event.shiftKey ? -1 : 1);
    if (name === "Enter" && !onStage || event.altKey) return false;
    const once = {
      Enter: finish, n: () => draft && drawInTheMiddle(), c: () => $("typed").focus(), Escape: () => select(null),
      Delete: () => selected && remove(selected), Backspace: () => selected && remove(selected),
      h: () => $("stage").classList.toggle("nameless"), 0: () => stage.zoomBy(0),
      ...Object.fromEntries(choices().slice(0, 9).map((choice, number) => [number + 1, () => rename(choice)])),
    };
    const repeating = {
      PageUp: () => open(place - 1), PageDown: () => open(place + 1),
      "+": () => stage.zoomBy(ZOOM_STEP), "=": () => stage.zoomBy(ZOOM_STEP), "-": () => stage.zoomBy(1 / ZOOM_STEP),
      ...name in PANS && {[name]: () => stage.pan(PANS[name].map(sign => sign * PAN_PIXELS))},
    };
    (repeating[name] ?? (event.repeat ? null : once[name]))?.();
    return name in repeating || name in once;
  }

  const clicks = {
    previous: () => open(place - 1), next: () => open(place + 1), done: finish, finished: event => draft.mark(event.target.checked),
    undo: () => draft.undo(), redo: () => draft.redo(), clear: () => draft.change([]),
    "zoom-in": () => stage.zoomBy(ZOOM_STEP), "zoom-out": () => stage.zoomBy(1 / ZOOM_STEP),
  };
  for (const id in clicks) $(id).onclick = clicks[id];
  // After a click the keys are the picture's again, and Enter does not press the same button.
  $("correct").addEventListener("click", event => {
    if (event.detail && event.target.closest("button, summary, label")) $("stage").focus({preventScroll: true});
  }, true);
  $("number").onchange = () => {
    open((parseInt($("number").value) || place + 1) - 1);
    $("stage").focus();
  };
  $("other").onsubmit = event => {
    event.preventDefault();
    const typed = $("typed").value.trim();
    if (typed && !renameAsTyped(typed)) return $("typed").select();
    $("typed").value = "";
    $("stage").focus();
  };
  addEventListener("beforeunload", event => unsent.size && event.preventDefault());
  $("count").textContent = about.count;
  $("file").textContent = `Finished images are in ${about.file}. For ground-captions, that is your examples.path.`;
  poll();

  return {
    key,
    show() {
      $("stage").focus();
      if (place === null) open((parseInt(address.get("image")) || about.start + 1) - 1);
    },
  };
}
