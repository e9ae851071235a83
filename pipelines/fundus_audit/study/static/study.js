// Takes a reader through their cases. The photograph shows only while its clock runs.

import { picture, request } from "./connection.js";
import { DOUBLED } from "./controls.js";
import { $, element } from "./elements.js";
import { Panel } from "./panel.js";
import { TASKS } from "./tasks.js";
import { Viewing } from "./viewing.js";

const SLOW = 1000; // milliseconds after which a wait is explained
const STOPPED = {
  elsewhere: "This case was opened in another window, which now has your work.",
  offline: "The server has been out of reach for ten seconds, so the case is paused. Keep this page open, and try again.",
  asleep: "The case was paused while this computer was asleep.",
};

let state = null; // the server's last word
let viewing = null; // the latest stretch of looking
let unsaved = null; // an answer that the reader has given, and that the server has not acknowledged
let waits = 0;
const practised = new Set(); // the forms that the reader has tried
const pictures = new Map();

const tell = (text) => Object.assign($("message"), { textContent: text, hidden: !text });
const busy = () => waits > 0;

async function waitFor(promise) {
  $("case").ariaBusy = ++waits > 0;
  await promise;
  $("case").ariaBusy = --waits > 0;
}

/** Nothing acts for a moment, so the second half of a doubled press does nothing on the next screen. */
const rest = () => waitFor(new Promise((done) => setTimeout(done, DOUBLED)));

/** Runs one exchange with the server at a time. If it fails, the cover says why and offers it again. */
function exchange(waiting, steps) {
  if (busy()) return;
  tell("");
  const slow = setTimeout(() => tell(waiting), SLOW);
  const finished = steps().then(
    (news) => tell(news ?? ""),
    (problem) => {
      showCover(true);
      tell(unsaved ? `${problem.message} Your answer is kept on this page, so leave it open and try again.` : problem.message);
    },
  );
  waitFor(finished.finally(() => clearTimeout(slow)));
}

/** A case's decoded pictures, fetched once. */
function load({ position, heatmap }) {
  if (!pictures.has(position)) {
    const folder = position === null ? "practice" : `cases/${position}`;
    pictures.set(position, Promise.all([picture(`${folder}/photograph`), (heatmap || position === null) && picture(`${folder}/heatmap`)]));
    pictures.get(position).catch(() => pictures.delete(position));
  }
  return pictures.get(position);
}

function putAway() {
  viewing?.stop();
  $("picture").hidden = true;
}

/** Whether this is the reader's first meeting with the current task's kind of form. */
function needsPractice() {
  const form = TASKS[state?.cases[0]?.task]?.form;
  const met = state?.begun || state?.tasks.some(({ task, done }) => done > 0 && TASKS[task].form === form);
  return Boolean(form) && !met && !practised.has(form);
}

function showCover(failed = false) {
  putAway();
  const current = state?.cases[0];
  const task = TASKS[current?.task];
  const begun = current && (state.begun || state.tasks.find((row) => row.task === current.task).done > 0);
  $("case").hidden = true;
  $("cover").hidden = false;
  $("reader").textContent = state?.reader ?? "";
  $("cover-title").textContent = !state ? "The study did not open" : unsaved ? "Your answer is not saved yet" : (task?.title ?? "All done. Thank you!");
  $("instructions").textContent = !state || unsaved ? "" : task ? task.instructions(state).join("\n\n") : "Your answers are saved.";
  $("keys").replaceChildren(...((!unsaved && task?.keys) || []).flatMap(([what, how]) => [element("dt", {}, what), element("dd", {}, how)]));
  $("tasks").replaceChildren(
    ...(state?.tasks ?? []).map(({ task, done, total }) =>
      element("li", { ariaCurrent: task === current?.task ? "step" : null },
        element("span", {}, TASKS[task].title), done === total ? "✓ Done" : `${done} of ${total}`)),
  );
  $("start").hidden = Boolean(state) && !current;
  $("start").firstChild.textContent = failed ? "Try again" : needsPractice() ? "Start with a practice case" : begun ? "Carry on" : "Start";
  $("skip").hidden = failed || !needsPractice();
  $("start").focus({ preventScroll: true });
  if (current && !failed) load(current).catch(() => {}); // Start reports a failure.
}

async function showCase(current) {
  const [photograph, heatmap] = await load(current);
  viewing = new Viewing(current.position, { onContact, onStop });
  await viewing.claim();
  if (document.hidden) return showCover();
  if (current.position !== null) state.begun = true;
  panel.show(state, current, [photograph, current.heatmap && heatmap], viewing);
  viewing.start();
  if (state.cases[1]) load(state.cases[1]).catch(() => {});
}

let outOfContact = false;

function onContact(problem) {
  if (problem) tell(`${problem.message} Your latest work is not saved yet. This page keeps trying.`);
  else if (outOfContact) tell("");
  outOfContact = Boolean(problem);
}

function onStop(reason) {
  pause();
  tell(STOPPED[reason]);
}

function pause() {
  if (!viewing?.running) return;
  showCover();
  rest();
  viewing.report(true).catch(() => tell("Your latest work has not reached the server. Keep this page open, and it will be sent when you carry on."));
}

/** Another window may have moved on since the cover was drawn. */
async function carryOn() {
  const expected = state?.cases[0]?.task;
  await viewing?.report();
  state = await request("state");
  const [current] = state.cases;
  if (!current || current.task !== expected) return showCover();
  const practice = { position: null, task: current.task, retina: [0.5, 0.5, 0.5, 0.5], heatmap: current.task === "review" };
  await showCase(needsPractice() ? practice : current);
}

/** Sending an answer twice is harmless. Resolves to any news for the reader. */
async function send() {
  const [{ position, task }] = state.cases;
  let news;
  try {
    state = await request(`cases/${position}`, unsaved);
  } catch (problem) {
    if (problem.status === 422) unsaved = null; // It can never be saved, so the reader gets the case back.
    if (problem.status !== 409) throw problem;
    [state, news] = [await request("state"), problem.message];
  }
  unsaved = viewing = null;
  pictures.delete(position);
  await (state.cases[0]?.task === task && !news ? showCase(state.cases[0]) : showCover());
  return news;
}

function start() {
  if (busy()) return;
  exchange("Loading…", unsaved ? send : carryOn);
  rest();
}

function save() {
  if (busy() || !viewing?.running || !panel.answer) return;
  putAway();
  if (viewing.position === null) {
    practised.add(TASKS[state.cases[0].task].form);
    showCover();
    tell("That was practice, and is not counted.");
  } else {
    unsaved = { ...panel.answer, note: viewing.draft.note, viewing: viewing.id, seconds: viewing.seconds };
    exchange("Saving, and loading the next photograph…", send);
  }
  rest();
}

const panel = new Panel({ busy, pause, rest, save, tell });
$("start").onclick = start;
$("skip").onclick = () => {
  if (busy()) return;
  practised.add(TASKS[state.cases[0].task].form);
  start();
};
document.onvisibilitychange = () => document.hidden && pause();
window.onpagehide = pause;
window.onbeforeunload = (event) => {
  if (unsaved || (outOfContact && viewing?.unsent)) event.preventDefault();
};
document.onkeydown = (event) => {
  if (event.key === "Enter" && event.repeat) event.preventDefault();
  else if (!$("case").hidden) panel.onKey(event);
  else if (event.key === "Enter" && !event.target.matches("button") && !$("start").hidden) start();
};
exchange("Loading…", carryOn);
