// Takes a reader through their cases. Text from the server is only ever set as text, never as HTML.

import { $, element } from "./elements.js";
import { COLOURS, TASKS } from "./forms.js";
import { Viewer } from "./viewer.js";

let state, form, draft; // the server's last word, and the open case's question and unsent answer
let shownAt = null; // when the clock last started; null while it is stopped
let controls = [];
const pictures = new Map();
const viewer = new Viewer($("picture"), { onTap: (point, tap) => act(() => form.click?.(point, tap, viewer)) });
viewer.magnifier = true;

async function request(path, body) {
  const response = await fetch(path, { method: body ? "POST" : "GET", body, signal: AbortSignal.timeout(30000) });
  if (!response.ok) throw Object.assign(new Error(await response.text()), { status: response.status });
  return response.json();
}

function tell(text) {
  Object.assign($("message"), { textContent: text, hidden: !text });
}

const busy = () => $("case").ariaBusy === "true";

/** Run one exchange with the server at a time. */
async function exchange(steps) {
  if (busy()) return;
  $("case").ariaBusy = true;
  tell("");
  try {
    await steps();
  } catch (error) {
    tell(error.status ? error.message : "The server cannot be reached. Your work is kept here; press Enter to try again.");
  } finally {
    $("case").ariaBusy = false;
  }
}

/** A case's decoded pictures, fetched once. */
function load({ position, heatmap }) {
  const layer = async (name) => {
    const image = element("img", { src: `cases/${position}/${name}` });
    await image.decode();
    return image;
  };
  if (!pictures.has(position)) {
    pictures.set(position, Promise.all([layer("photograph"), heatmap && layer("heatmap")]));
    pictures.get(position).catch(() => pictures.delete(position));
  }
  return pictures.get(position);
}

// The draft outlives the page, so that leaving loses neither marks nor the time already spent looking.
const draftKey = () => `${location.pathname}${state.cases[0].position}`;
const keepDraft = () => localStorage.setItem(draftKey(), JSON.stringify(draft));

function stopClock() {
  if (shownAt === null) return;
  draft.seconds += (performance.now() - shownAt) / 1000;
  shownAt = null;
  keepDraft();
}

function showCover() {
  stopClock();
  const [current] = state.cases;
  const task = TASKS[current?.task];
  const begun = current && (state.tasks.find((row) => row.task === current.task).done || localStorage.getItem(draftKey()));
  $("case").hidden = true;
  $("cover").hidden = false;
  $("reader").textContent = state.reader;
  $("cover-title").textContent = task?.title ?? "All done. Thank you!";
  $("instructions").textContent = task
    ? [...task.instructions, "Point at the photograph to magnify it, and scroll to change the zoom."].join("\n\n")
    : "Your answers are saved.";
  $("tasks").replaceChildren(
    ...state.tasks.map(({ task, done, total }) =>
      element("li", { ariaCurrent: task === current?.task ? "step" : null },
        element("span", {}, TASKS[task].title), done === total ? "✓ Done" : `${done} of ${total}`)),
  );
  $("start").hidden = !current;
  $("start").firstChild.textContent = begun ? "Carry on" : "Start";
  if (current) load(current);
}

async function showCase() {
  const [current, next] = state.cases;
  const [photograph, heatmap] = await load(current);
  const { done, total } = state.tasks.find((row) => row.task === current.task);
  const kept = JSON.parse(localStorage.getItem(draftKey()));
  draft = kept ? { ...kept, interrupted: true } : { seconds: 0, interrupted: false, note: "" };
  form = TASKS[current.task].form(state, draft);
  viewer.overlay = true;
  viewer.show({ photograph, heatmap, boxes: current.boxes });

  $("title").textContent = TASKS[current.task].title;
  $("count").textContent = `${done + 1} of ${total}`;
  Object.assign($("progress"), { max: total, value: done });
  $("note").value = draft.note;
  $("ai").hidden = !current.ai;
  $("ai-prediction").textContent = current.ai ? state.choices[current.ai.prediction] : "";
  $("ai-confidence").textContent = current.ai ? `${current.ai.percent}% confident` : "";
  const boxes = current.boxes && (current.boxes.length ? "Boxes mark its evidence of disease." : "It found no evidence to mark.");
  $("ai-evidence").textContent = heatmap ? "The heatmap shows its evidence." : (boxes ?? "");
  $("cover").hidden = true;
  $("case").hidden = false;
  refresh();
  await new Promise(requestAnimationFrame); // the frame that puts the photograph on the screen
  shownAt = performance.now();
  if (next) load(next);
}

function refresh() {
  const { heatmap, boxes } = viewer.scene;
  const toggle = (label, key, name) => ({ label, key, pressed: viewer[name], act: () => (viewer[name] = !viewer[name]) });
  const overlay = heatmap ? "Heatmap" : boxes ? "Boxes" : draft.marks && "Marks";
  const tools = [
    toggle("Magnifier", "M", "magnifier"),
    toggle("Red-free", "G", "redFree"),
    ...(overlay ? [toggle(overlay, "H", "overlay")] : []),
    { label: "Pause", key: "P", act: showCover },
  ];
  const groups = form.groups();
  const focused = [...document.querySelectorAll("aside button")].indexOf(document.activeElement);
  controls = [...groups.flatMap((group) => group.controls), ...tools];
  $("form").replaceChildren(
    ...groups.map(({ legend, scale, controls }) =>
      element("fieldset", { className: scale ? "scale" : "" },
        ...(legend ? [element("legend", {}, legend)] : []),
        ...controls.map(button),
        ...(scale ? [element("span", { className: "quiet" }, scale)] : []))),
  );
  $("tools").replaceChildren(...tools.map(button));
  document.querySelectorAll("aside button")[focused]?.focus();
  $("submit").disabled = !form.answer();
  viewer.scene.marks = draft.marks?.map((mark) => ({ ...mark, colour: COLOURS[mark.region] }));
  viewer.draw();
}

function button({ label, key, act: change, pressed = null, disabled = false, colour }) {
  const made = element("button", { ariaPressed: pressed, disabled, onclick: () => act(change) }, element("span", {}, label));
  if (key && key !== label) made.append(element("kbd", { ariaHidden: true }, key));
  made.classList.toggle("swatch", Boolean(colour));
  made.style.setProperty("--colour", colour ?? null);
  return made;
}

function act(change) {
  if (busy()) return;
  change();
  keepDraft();
  refresh();
}

// Another window may have moved on since this cover was drawn.
const start = () =>
  exchange(async () => {
    const expected = state?.cases[0]?.task;
    state = await request("state");
    await (expected && state.cases[0]?.task === expected ? showCase() : showCover());
  });

const submit = () =>
  exchange(async () => {
    if (!form.answer()) return;
    stopClock();
    const [{ position, task }] = state.cases;
    const [key, { seconds, interrupted, note }] = [draftKey(), draft];
    try {
      state = await request(`cases/${position}`, JSON.stringify({ ...form.answer(), seconds, interrupted, note }));
    } catch (error) {
      if (error.status !== 409) throw error;
      state = await request("state");
      tell(error.message);
    }
    localStorage.removeItem(key);
    pictures.delete(position);
    if (state.cases[0]?.task !== task) return showCover();
    try {
      await showCase();
    } catch (error) {
      showCover(); // the answered photograph must not stay up as though it were the next
      throw error;
    }
  });

$("start").onclick = start;
$("submit").onclick = submit;
$("note").oninput = () => {
  draft.note = $("note").value;
  keepDraft();
};
document.onvisibilitychange = () => document.hidden && shownAt !== null && showCover();
window.onpagehide = stopClock;
document.onkeydown = (event) => {
  if (event.key === "Enter" && !event.isComposing) {
    event.preventDefault();
    $("note").blur();
    if (!event.repeat) ($("case").hidden ? start : submit)();
    return;
  }
  const key = event.key.toUpperCase();
  const modified = event.altKey || ((event.ctrlKey || event.metaKey) && key !== "Z");
  if ($("case").hidden || event.target === $("note") || event.repeat || modified) return;
  const control = controls.find((control) => control.key === key && !control.disabled);
  if (control) act(control.act);
};

start();
