// The buttons and the dialog that steer a sweep. With `--read-only`, or in a file, there are none.

import { addButton, find, toast } from "./dom.js";
import { canSteer, steer } from "./server.js";

function addAction(parent, label, question, ...request) {
  const act = () => confirm(question) && steer(...request).catch((error) => toast(error.message));
  addButton(parent, label, act, { class: "danger", "data-key": label });
}

export function addSweepActions(parent, sweep) {
  if (!canSteer || !sweep.header.is_live) return;
  addButton(parent, "Add a config", () => askForConfig(sweep, "{}"));
  addAction(parent, "Stop", `Stop ${sweep.label}? It can be resumed.`, sweep, "stop");
}

export function addTrialActions(parent, { sweep, id, name, isFinished, isDiscarded }) {
  if (!canSteer) return;
  const json = sweep.details[id]?.json;
  const action = (label, effect) =>
    addAction(parent, label, `${label} ${name}? ${effect}`, sweep, label.toLowerCase(), id);
  if (sweep.header.is_live) {
    if (json) addButton(parent, "Add a config like this", () => askForConfig(sweep, json));
    if (isFinished) action("Rerun", "Its results are replaced.");
    else action("Kill", "It counts as cut short, and is not retried.");
  }
  if (isFinished && !isDiscarded) action("Discard", "It then counts for nothing, until rerun.");
}

function askForConfig(sweep, json) {
  const [dialog, text, problem] = ["#add", "#add textarea", "#add .warning"].map(find);
  [text.value, problem.textContent] = [json, ""];
  find("#queue").onclick = async ({ target }) => {
    target.disabled = true;
    try {
      await steer(sweep, "add", text.value);
      dialog.close();
    } catch (error) {
      toast("");
      problem.textContent = error.message;
    }
    target.disabled = false;
  };
  dialog.showModal();
}
