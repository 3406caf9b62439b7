export const $ = id => document.getElementById(id);

/** Children that are strings become text, never markup. */
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export async function call(path, method = "GET", body = undefined) {
  let reply;
  try {
    reply = await fetch(path, {method, body: JSON.stringify(body), headers: {"Content-Type": "application/json"}});
  } catch {
    throw new Error("labelmill annotate does not answer. Is it still running?");
  }
  const content = await reply.json().catch(() => null);
  if (reply.ok && content) return content;
  throw new Error(typeof content?.detail === "string" ? content.detail : `the server answered ${reply.status}`);
}

export const complain = text => { $("problem").textContent = text; };

export const interval = ([low, estimate, high]) => `${estimate.toFixed(2)} (${low.toFixed(2)} to ${high.toFixed(2)})`;

export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** The address holds the tab and the image, so that a reload comes back to them. */
export const address = {
  get: name => new URLSearchParams(location.hash.slice(1)).get(name),
  set(name, value) {
    const all = new URLSearchParams(location.hash.slice(1));
    all.set(name, value);
    history.replaceState(null, "", `#${all}`);
  },
};
