import {checkTab} from "./check.js";
import {$, address, call, complain, element} from "./common.js";
import {correctTab} from "./correct.js";

// The second click of a double click would land on whatever has taken the first one's place.
addEventListener("click", event => {
  if (event.detail > 1 && event.target.closest("button:not(.repeats)")) event.stopImmediatePropagation();
}, true);

try {
  const [about, aboutChecking] = await Promise.all([call("about"), call("check/about").catch(() => null)]);
  $("names").append(...about.classes.map(value => element("option", {value})));
  const tabs = {correct: correctTab(about), ...aboutChecking && {check: checkTab(aboutChecking)}};
  let current;

  const show = wanted => {
    current = Object.hasOwn(tabs, wanted) ? wanted : "correct";
    address.set("tab", current);
    for (const name in tabs) {
      $(name).hidden = name !== current;
      Object.assign($(`show-${name}`), {hidden: false, ariaPressed: name === current, onclick: () => show(name)});
    }
    tabs[current].show();
  };
  addEventListener("keydown", event => {
    if (!event.isComposing && !$("large").open && tabs[current].key(event)) event.preventDefault();
  });
  show(address.get("tab"));
} catch (error) {
  complain(error.message);
}
