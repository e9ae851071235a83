// Each task's form, and what its readers are told.

import { grading, review } from "./forms.js";
import { marking } from "./marking.js";

const ADVICE = "You also see an AI model's suggestion and its confidence. The model is sometimes wrong; the decision is yours.";
const FINAL = "A save is final: you cannot go back to a photograph. Your time is recorded while the photograph shows, so pause if you are called away.";

/** What a heatmap or a box means depends on what the audit explained. */
export function evidenceCaption({ evidence }, { heatmap, boxes }) {
  if (boxes?.length === 0) return "It found no evidence to mark.";
  if (!heatmap && !boxes) return "";
  const meaning = {
    disease: "where it found signs of disease, even if it decided against disease",
    predicted: "the evidence for its suggestion",
  }[evidence] ?? "where it looked, which may be for or against its suggestion";
  return boxes ? `The boxes show ${meaning}.` : `The heatmap shows ${meaning}. Yellow is this photograph's strongest, however weak.`;
}

const LOOKING = [
  ["Zoom", "Scroll, pinch, or + and −. Home fits it again."],
  ["Pan", "Drag, or the arrow keys."],
  ["Magnifier", "It follows the pointer or the arrow keys. By touch, hold a finger still, then slide."],
  ["Save", "Enter, or the button. Tab reaches every button, and Enter then presses that one."],
];

const grade = (title, ...more) => ({
  title,
  form: grading,
  instructions: (state) => [`${state.question} Then say how confident you are.`, ...more, FINAL],
  keys: [["Answer", "The key shown on each button."], ...LOOKING],
});

export const TASKS = {
  H: grade("Grading on your own"),
  "H+AI": grade("Grading with AI", ADVICE),
  "H+XAI": grade("Grading with AI evidence", `${ADVICE} The places that it used are marked, and some of them may be healthy.`),
  annotation: {
    title: "Marking lesions",
    form: marking,
    instructions: () => ["Choose a kind of lesion, then mark the centre of each one. If there is none, choose Nothing to mark.", FINAL],
    keys: [
      ["Mark", "Click or tap. Or aim with the arrow keys (Shift for fine steps) and press Space. A held finger marks as it lifts."],
      ["Select", "Click or tap a mark, or press N."],
      ["Move", "Drag the selected mark, or aim and press V."],
      ["Erase", "Select it and choose Erase, or right-click it."],
      ...LOOKING,
    ],
  },
  review: {
    title: "Reviewing heatmaps",
    form: review,
    instructions: () => ["Tick each kind of structure that the heatmap highlights. One highlighted example is enough. The magnifier looks under the heatmap.", FINAL],
    keys: [["Tick", "The key shown on each button."], ...LOOKING],
  },
};
