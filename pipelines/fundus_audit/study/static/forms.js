// The three kinds of question. Each edits a draft, lists its controls, and gives its answer once complete.
// A control is { label, key, act } with optional { pressed, disabled, colour }.

export const COLOURS = { MA: "#00e5ff", HE: "#5c8dff", EX: "#3dff6e", SE: "#ffffff", artefact: "#b0b0b0", other: "#ff6bf0" };

const grading = (state, draft) => ({
  groups: () => [
    {
      legend: "Your diagnosis",
      controls: state.choices.map((label, index) => ({
        label, key: "QWERTYUI"[index], pressed: draft.answer === index, act: () => (draft.answer = index),
      })),
    },
    {
      legend: "Your confidence",
      scale: "1 is a guess, 5 is certain. Keys 1 to 5.",
      controls: [1, 2, 3, 4, 5].map((level) => ({
        label: `${level}`, key: `${level}`, pressed: draft.confidence === level, act: () => (draft.confidence = level),
      })),
    },
  ],
  answer: () => draft.answer !== undefined && draft.confidence && { answer: draft.answer, confidence: draft.confidence },
});

// "Nothing" has to be said, so that a stray Enter cannot record a photograph as free of lesions.
const nothing = (label, draft, chosen) => ({
  label, key: "0", pressed: draft.nothing === true, disabled: chosen.length > 0, act: () => (draft.nothing = !draft.nothing),
});

let region = "MA"; // stays chosen from one photograph to the next

function annotation(state, draft) {
  draft.marks ??= [];
  const earlier = [];
  const change = (marks) => {
    earlier.push(draft.marks);
    Object.assign(draft, { marks, nothing: false });
  };
  const counted = (label, name) => {
    const count = draft.marks.filter((mark) => mark.region === name).length;
    return count ? `${label} (${count})` : label;
  };
  return {
    groups: () => [
      {
        legend: "Click each lesion",
        controls: Object.entries(state.marks).map(([name, label], index) => ({
          label: counted(label, name), key: `${index + 1}`, colour: COLOURS[name],
          pressed: region === name, act: () => (region = name),
        })),
      },
      {
        controls: [
          {
            label: "Undo", key: "Z", disabled: !earlier.length && !draft.marks.length,
            act: () => Object.assign(draft, { marks: earlier.pop() ?? draft.marks.slice(0, -1), nothing: false }),
          },
          nothing("Nothing to mark", draft, draft.marks),
        ],
      },
    ],
    click(point, { erase, mark }, viewer) {
      viewer.overlay = true;
      if (!erase) return change([...draft.marks, { region, ...point }]);
      if (mark >= 0) change(draft.marks.toSpliced(mark, 1));
    },
    answer: () => (draft.marks.length > 0 || draft.nothing) && { marks: draft.marks },
  };
}

function review(state, draft) {
  draft.structures ??= [];
  const toggle = (name) => {
    const others = draft.structures.filter((other) => other !== name);
    Object.assign(draft, { structures: draft.structures.includes(name) ? others : [...others, name], nothing: false });
  };
  return {
    groups: () => [
      {
        legend: "The heatmap highlights",
        controls: [
          ...Object.entries(state.structures).map(([name, label], index) => ({
            label, key: `${index + 1}`, pressed: draft.structures.includes(name), act: () => toggle(name),
          })),
          nothing("Nothing", draft, draft.structures),
        ],
      },
    ],
    answer: () => (draft.structures.length > 0 || draft.nothing) && { structures: draft.structures },
  };
}

const GRADE = "Give your diagnosis for each photograph, then your confidence. The time you take is recorded, and a saved answer cannot be changed.";
const ADVICE = "You also see an AI model's suggestion and its confidence. The model is sometimes wrong; the decision is yours.";

export const TASKS = {
  H: { form: grading, title: "Grading on your own", instructions: [GRADE] },
  "H+AI": { form: grading, title: "Grading with AI", instructions: [GRADE, ADVICE] },
  "H+XAI": {
    form: grading,
    title: "Grading with AI evidence",
    instructions: [GRADE, `${ADVICE} The places where it found evidence are marked, and some of them may be healthy.`],
  },
  annotation: {
    form: annotation,
    title: "Marking lesions",
    instructions: ["Choose a kind of lesion, then click the centre of each one. Right-click or Shift-click a mark to remove it."],
  },
  review: {
    form: review,
    title: "Reviewing heatmaps",
    instructions: ["Tick each kind of structure that the heatmap highlights. One highlighted example is enough. The magnifier looks under the heatmap."],
  },
};
