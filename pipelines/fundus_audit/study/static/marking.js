// The form for marking lesions. Its history is part of the draft, so undo and redo survive a pause.

import { nothing } from "./forms.js";

const COLOURS = { MA: "#00e5ff", HE: "#d2c2ff", EX: "#3dff6e", SE: "#ffffff", artefact: "#ffd479", other: "#ff6bf0" };
const MOST_UNDONE = 100;
let region = "MA"; // stays chosen from one photograph to the next

/** `retina` is the ellipse [x, y, across, down] in shares. `tell` shows the reader a message. */
export function marking(state, draft, { viewer, retina, tell }) {
  Object.assign(draft, { marks: [], past: [], future: [], ...draft });
  let selected = -1;

  // A step puts the marks `added` in the place of `count` marks at `at`. Doing one gives the step that takes it back.
  const perform = ({ at, count, added }) => {
    [selected, draft.nothing, viewer.overlay] = [-1, false, true];
    return { at, count: added.length, added: draft.marks.splice(at, count, ...added) };
  };
  const change = (at, count, ...added) => {
    draft.past = [...draft.past, perform({ at, count, added })].slice(-MOST_UNDONE);
    draft.future = [];
  };
  const onRetina = ({ x, y }) => {
    const inside = Math.hypot((x - retina[0]) / retina[2], (y - retina[1]) / retina[3]) <= 1;
    tell(inside ? "" : "That place is outside the retina, so it cannot be marked.");
    return inside;
  };
  const move = (mark, point) => {
    if (onRetina(point)) change(mark, 1, { ...draft.marks[mark], x: point.x, y: point.y });
    selected = mark;
  };
  const selectNext = () => {
    selected = (selected + 1) % draft.marks.length;
    viewer.overlay = true;
    viewer.aimAt(draft.marks[selected]);
  };
  const counted = (label, name) => {
    const count = draft.marks.filter((mark) => mark.region === name).length;
    return count ? `${label} (${count})` : label;
  };
  const choose = (name) => ([region, selected] = [name, -1]);

  return {
    groups: () => [
      {
        legend: "Mark each lesion",
        layout: "many",
        controls: [
          ...Object.entries(state.marks).map(([name, label], index) => ({
            label: counted(label, name), key: `${index + 1}`, colour: COLOURS[name], pressed: region === name, act: () => choose(name),
          })),
          nothing("Nothing to mark", draft, draft.marks),
        ],
      },
      {
        layout: "two",
        controls: [
          { label: "Undo", key: "Z", repeats: true, disabled: !draft.past.length, act: () => draft.future.push(perform(draft.past.pop())) },
          { label: "Redo", key: "Y", repeats: true, disabled: !draft.future.length, act: () => draft.past.push(perform(draft.future.pop())) },
          { label: "Next mark", key: "N", repeats: true, disabled: !draft.marks.length, act: selectNext },
          { label: "Erase", key: "Del", repeats: true, disabled: selected < 0, act: () => change(selected, 1) },
        ],
      },
    ],
    keys: () => [
      { key: "Space", repeats: true, act: () => viewer.tapAtCursor() },
      { key: "V", disabled: selected < 0 || !viewer.cursor, act: () => move(selected, viewer.cursor) },
      { key: "Esc", act: () => (selected = -1) },
    ],
    /** A tap on a mark selects it, which also makes a double click mark once. */
    tap(point, { erase, mark }) {
      if (!viewer.overlay) viewer.overlay = true; // A mark may already be hidden there.
      else if (erase && mark >= 0) change(mark, 1);
      else if (mark >= 0) selected = mark;
      else if (!erase && onRetina(point)) change(draft.marks.length, 0, { region, ...point });
    },
    move,
    marks: () => draft.marks.map((mark, index) => ({ ...mark, colour: COLOURS[mark.region], selected: index === selected })),
    answer: () => (draft.marks.length > 0 || draft.nothing) && { marks: draft.marks },
  };
}
