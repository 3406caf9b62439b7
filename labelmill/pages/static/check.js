import {$, call, clamp, complain, counted, element, interval} from "./common.js";

const QUESTIONS = {
  boxes: "Click each box that is wrong: another class, or not tight round one object.",
  labels: "Click each label that is not in its picture. The outline is only where the model looked.",
  left_out: "These were chosen because they just missed the threshold, so they do not count in the precision. The right ones are added.",
  suspects: "The source's labels that the models doubt most. Confirm or replace those that you are sure of.",
};
const MARKS = {right: "", wrong: " \u2717 wrong", skipped: " ? cannot tell"};

export function checkTab(about) {
  const skipped = new Set();
  let labels = null, earlier = [], waiting = false, asked = 0;

  const ofSuspects = () => $("kind").value === "suspects";

  async function load() {
    const own = ++asked, name = $("kind").value === "random" ? $("only").value : "";
    const query = new URLSearchParams([["kind", $("kind").value], ["name", name], ...[...skipped].map(one => ["skip", one])]);
    setWaiting(true);
    try {
      const found = await call(`check/labels?${query}`);
      if (own === asked) await show(found.map(label => ({...label, answer: "right"})));
    } catch (error) {
      $("grid").replaceChildren();
      labels = null;
      complain(error.message);
    }
  }

  async function show(shown) {
    labels = shown;
    setWaiting(true);
    $("only").hidden = $("kind").value !== "random";
    $("check-keys").hidden = ofSuspects();
    $("grid").className = $("kind").value;
    $("question").textContent = [!ofSuspects() && QUESTIONS[about.per_box ? "boxes" : "labels"], QUESTIONS[$("kind").value]].filter(Boolean).join(" ");
    $("send").textContent = ofSuspects() ? "Next" : "The rest are right";
    $("grid").replaceChildren(...shown.length ? shown.map(tile) : [element("p", {}, "There is nothing more to check here.")]);
    $("grid").scrollTop = 0;
    $("grid").querySelector(".label")?.focus({preventScroll: true});
    // A label whose picture nobody has seen must not pass for right.
    await Promise.all(shown.map(label => label.picture.decode().catch(() => {
      label.unreadable = true;
      label.mark?.("skipped");
    })));
    if (labels === shown) setWaiting(false);
  }

  function setWaiting(value) {
    waiting = value;
    $("send").disabled = waiting || !labels?.length;
    $("back").disabled = waiting || !earlier.length;
  }

  function tile(label) {
    const source = `check/labels/${label.number}/picture`;
    label.picture = element("img", {src: source, alt: "", title: label.id, draggable: false});
    label.enlarge = () => {
      $("large").replaceChildren(element("img", {src: `${source}?large=true`, alt: label.id}));
      $("large").showModal();
    };
    const enlarge = element("button", {className: "enlarge", tabIndex: -1, ariaLabel: "Enlarge", onclick: label.enlarge}, "\u2922");
    return element("div", {className: "tile", label}, ...(ofSuspects() ? suspect : question)(label), enlarge);
  }

  function question(label) {
    const caption = element("span", {}), made = element("button", {className: "label"}, label.picture, caption);
    label.mark = answer => {
      made.dataset.answer = label.answer = label.unreadable ? "skipped" : answer;
      made.ariaPressed = label.answer === "wrong";
      caption.textContent = label.name + (label.unreadable ? " (no picture)" : MARKS[answer]);
    };
    label.toggle = answer => label.mark(label.answer === answer ? "right" : answer);
    made.onclick = () => label.toggle("wrong");
    made.oncontextmenu = event => {
      event.preventDefault();
      label.toggle("skipped");
    };
    label.mark(label.answer);
    return [made];
  }

  /** Each choice is saved at once. Choosing it again takes it back. */
  function suspect(label) {
    const typed = element("input", {placeholder: "Another class", ariaLabel: "Another class"});
    const state = element("small", {className: "quiet"}, label.original ? `Saved as ${label.original}` : label.id);
    const choose = async original => {
      if (!await send([{number: label.number, original}])) return;
      label.original = original;
      state.textContent = original ? `Saved as ${original}` : label.id;
      for (const one of buttons) one.ariaPressed = one.value === original;
    };
    const buttons = [["Confirm", label.name], ["Replace by", label.likelier]].filter(([, name]) => name).map(([verb, value]) =>
      element("button", {value, ariaPressed: value === label.original, onclick: () => choose(label.original === value ? null : value)}, `${verb} ${value}`));
    typed.setAttribute("list", "names");
    typed.onchange = () => typed.value.trim() && choose(typed.value.trim());
    return [label.picture, ...buttons, typed, state];
  }

  /** Resolves to whether they were saved. */
  async function send(replies) {
    try {
      showFigures(await call("check/answers", "POST", replies));
    } catch (error) {
      complain(`Not saved: ${error.message}`);
      return false;
    }
    complain("");
    return true;
  }

  async function goOn() {
    if (waiting || !labels?.length) return;
    const own = labels, isSkipped = label => ofSuspects() || label.answer === "skipped";
    const answerable = ofSuspects() ? [] : own.filter(label => !label.unreadable);
    setWaiting(true);
    const saved = await send(answerable.map(label => ({number: label.number, right: isSkipped(label) ? null : label.answer === "right"})));
    if (own !== labels) return;
    if (!saved) return setWaiting(false);
    own.filter(isSkipped).forEach(label => skipped.add(label.number));
    earlier.push(own);
    load();
  }

  function showFigures({answers, precision, classes}) {
    $("precision").textContent = precision ? `Precision ${interval(precision.interval)}` : "Precision unknown";
    $("basis").textContent = `${counted(answers, "answer")} saved. ` + (precision
      ? `The 90% interval rests on the ${precision.answers} that are a random sample.`
      : "It takes 10 about random labels of all classes; 100 are better.");
    $("by-class").replaceChildren(...Object.entries(classes).map(([name, one]) =>
      element("tr", {}, ...[name, interval(one.interval), `of ${one.answers}`].map(cell => element("td", {}, cell)))));
  }

  /** Returns whether the key was used. */
  function key(event) {
    const {target} = event, here = target.closest(".tile");
    if (target.matches("input, select") || event.ctrlKey || event.metaKey || event.altKey) return false;
    const columns = getComputedStyle($("grid")).gridTemplateColumns.split(" ").length, tiles = [...$("grid").children];
    const step = {ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns}[event.key];
    const actions = {z: here?.label.enlarge, s: () => here?.label.toggle?.("skipped")};
    if (target.matches(".label, body")) actions.enter = goOn;
    if (step) tiles[clamp(tiles.indexOf(here) + step, 0, tiles.length - 1)]?.querySelector("button")?.focus();
    else if (!actions[event.key.toLowerCase()]) return false;
    else if (!event.repeat) actions[event.key.toLowerCase()]();
    return true;
  }

  for (const option of [...$("kind").options]) if (about[option.value] === false) option.remove();
  $("only").append(...about.classes.map(value => element("option", {value}, value)));
  $("kind").onchange = $("only").onchange = () => {
    earlier = [];
    load();
  };
  $("send").onclick = goOn;
  $("back").onclick = () => show(earlier.pop());
  $("large").onclick = () => $("large").close();
  showFigures(about.figures);
  return {key, show: () => labels ?? load()};
}
