// The questions that are answered with buttons. Each edits a draft, lists its controls, and gives its answer once complete.

export const grading = (state, draft) => ({
  groups: () => [
    {
      legend: "Your diagnosis",
      controls: state.choices.map((label, index) => ({
        label, key: "QWERTYUI"[index], answers: true, pressed: draft.answer === index, act: () => (draft.answer = index),
      })),
    },
    {
      legend: "Your confidence",
      layout: "scale",
      hint: "1 is a guess, 5 is certain. Keys 1 to 5.",
      controls: [1, 2, 3, 4, 5].map((level) => ({
        label: `${level}`, key: `${level}`, answers: true, pressed: draft.confidence === level, act: () => (draft.confidence = level),
      })),
    },
  ],
  answer: () => draft.answer !== undefined && draft.confidence && { answer: draft.answer, confidence: draft.confidence },
});

/** "Nothing" has to be said, so that a stray Enter cannot record a photograph as free of lesions. */
export const nothing = (label, draft, chosen) => ({
  label, key: "0", answers: true, pressed: draft.nothing === true, disabled: chosen.length > 0, act: () => (draft.nothing = !draft.nothing),
});

export function review(state, draft) {
  draft.structures ??= [];
  const toggle = (name) => {
    const others = draft.structures.filter((other) => other !== name);
    Object.assign(draft, { structures: draft.structures.includes(name) ? others : [...others, name], nothing: false });
  };
  return {
    groups: () => [
      {
        legend: "The heatmap highlights",
        layout: "many",
        controls: [
          ...Object.entries(state.structures).map(([name, label], index) => ({
            label, key: `${index + 1}`, answers: true, pressed: draft.structures.includes(name), act: () => toggle(name),
          })),
          nothing("Nothing", draft, draft.structures),
        ],
      },
    ],
    answer: () => (draft.structures.length > 0 || draft.nothing) && { structures: draft.structures },
  };
}
