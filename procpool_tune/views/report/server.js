// Talks to `procpool-tune serve`. A report that is a file never calls anything here.

import { find, toast } from "./dom.js";
import { server, sweepPaths } from "./model.js";

const PAUSE_MS = 500;
const TIMEOUT_MS = 150000;

/** The server's data, as of the last reply. */
let known = null;
let cursor = "";
let wake = () => {};

/**
 * Moves the token from the URL into the browser's storage, so that a link to a view does not have
 * it. That storage is this port's alone, which a cookie would not be.
 */
function keepToken() {
  const url = new URL(location);
  if (!url.searchParams.has("token")) return;
  localStorage.setItem("token", url.searchParams.get("token"));
  url.searchParams.delete("token");
  history.replaceState(null, "", url);
}

async function post(route, body) {
  const response = await fetch(route, {
    method: "POST",
    headers: { Authorization: `Bearer ${localStorage.getItem("token")}` },
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(TIMEOUT_MS),
  }).catch(() => {
    throw new Error("The server does not answer. Check that serve and the SSH tunnel still run.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/** Applies a change, in one of the forms that server/changes.py describes. */
function patched(old, change) {
  if ("value" in change) return change.value;
  if ("keep" in change) return old.slice(0, change.keep).concat(change.append);
  const entries = new Map(Object.entries(old));
  for (const [key, inner] of Object.entries(change.keys)) {
    if (inner) entries.set(key, patched(entries.get(key), inner));
    else entries.delete(key);
  }
  return Object.fromEntries(entries);
}

/**
 * Polls for as long as the page is open, and calls `show` with the data whenever that has changed.
 * The parts that have not changed are the same objects as before.
 * @param {(sweepIndex: number) => number[]} detailedIds Gives the trials whose details are shown.
 */
export async function follow(detailedIds, show) {
  keepToken();
  document.addEventListener("visibilitychange", pollSoon);
  for (;;) {
    const pause = new Promise((resolve) => {
      wake = resolve;
    });
    const sweeps = Object.fromEntries(sweepPaths.map((path, index) => [path, detailedIds(index)]));
    let problem;
    try {
      const reply = await post("poll", { cursor, sweeps });
      [known, cursor] = [patched(known, reply.change), reply.cursor];
      if (reply.change.value || Object.keys(reply.change.keys).length) show(known);
      problem = known.problems?.join(" ") ?? "";
    } catch (error) {
      problem = error.message;
    }
    if (find("#trouble").textContent !== problem) find("#trouble").textContent = problem;
    // The pause starts after the drawing, so that a large sweep leaves time for the user's clicks.
    if (!document.hidden) setTimeout(wake, PAUSE_MS);
    await pause;
  }
}

export const pollSoon = () => wake();

/** Asks a sweep to do something, and shows its answer. A refusal is thrown. */
export async function steer(sweep, action, argument = null) {
  toast("Asking the sweep…");
  toast((await post("steer", { sweep: sweepPaths[sweep.index], action, argument })).text);
  pollSoon();
}

export const canSteer = Boolean(server?.can_steer);
