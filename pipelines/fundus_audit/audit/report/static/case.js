// One photograph, large, with its heatmaps, outlines, answers and edits.

import { columns, data, edits, figure, pictures, titleOf, unpack, valuesOf } from "./cases.js";
import { $, element } from "./elements.js";
import { recoloured, Viewer } from "./viewer.js";

const viewer = new Viewer($("case-picture"));
const outlineChoices = new Map(); // by title; they carry over from one case to the next
let opening = 0; // Only the latest case that was asked for is shown.
let shown = null;

async function decoded(src) {
  const image = element("img", { src });
  await image.decode();
  return image;
}

function coloured(levels) {
  return recoloured(levels, (bytes) => {
    for (let pixel = 0; pixel < bytes.length; pixel += 4) {
      const colour = 4 * bytes[pixel];
      for (let channel = 0; channel < 4; channel++) bytes[pixel + channel] = data.palette[colour + channel];
    }
  });
}

async function loadPictures(id) {
  if (!pictures.has(id)) return null;
  const { photograph, heatmaps, outlines, side } = await unpack(pictures.get(id));
  const inShares = (path) => {
    const scaled = new Path2D();
    scaled.addPath(new Path2D(path), { a: 1 / side, d: 1 / side });
    return scaled;
  };
  return {
    photograph: await decoded(photograph),
    heatmaps: new Map(await Promise.all(heatmaps.map(async ([title, src]) => [title, coloured(await decoded(src))]))),
    outlines: outlines.map((outline) => ({ ...outline, path: inShares(outline.path) })),
  };
}

/** `sortedBy` is the key of the list's ranking, whose heatmap is the one to show. */
export async function openCase(row, sortedBy) {
  const asked = ++opening;
  const id = (await valuesOf())[row];
  const facts = new Map(await Promise.all([...columns.keys()].map(async (key) => [key, (await valuesOf(key))[row]])));
  const [loaded, edited] = await Promise.all([loadPictures(id), edits.has(id) ? unpack(edits.get(id)) : null]);
  if (asked !== opening) return;
  shown = loaded;
  $("case-title").textContent = id;
  $("case-stage").hidden = $("case-controls").hidden = !shown;
  $("case-missing").hidden = Boolean(shown);
  $("case-command").textContent = `fundus-audit report ${quoted(data.run)} --case=${quoted(id)}`;
  showFacts(facts);
  showEdits(id, edited);
  if (!$("case").open) $("case").showModal();
  $("case").scrollTop = 0;
  if (!shown) return;
  showControls(columns.get(sortedBy));
  viewer.show({ photograph: shown.photograph });
  redraw();
}

/** For a shell. */
const quoted = (word) => (/^[\w./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

function showControls(ranking) {
  const titles = [...shown.heatmaps.keys()];
  const ranked = ranking?.group.replace(/ lift on$/, "") + (data.models.length > 1 ? `, ${ranking?.model}` : "");
  const chosen = [ranked, $("case-heatmap").value].find((title) => titles.includes(title));
  $("case-heat").hidden = !titles.length;
  $("case-heatmap").replaceChildren(...titles.map((title) => element("option", { value: title, selected: title === chosen }, title)));
  $("case-outlines").replaceChildren(
    ...shown.outlines.map(({ title, colour, dashed, shown: usually }) => {
      const tick = element("input", { type: "checkbox", checked: outlineChoices.get(title) ?? usually });
      tick.onchange = () => outlineChoices.set(title, tick.checked);
      const swatch = element("span", { className: "swatch" });
      swatch.style.background = colour;
      return element("label", {}, tick, swatch, dashed ? `${title}, dashed` : title);
    }),
  );
  if (!shown.outlines.length) $("case-outlines").append("It has no masks.");
}

function redraw() {
  viewer.opacity = $("case-opacity").valueAsNumber;
  viewer.redFree = $("case-green").checked;
  viewer.scene.heatmap = shown.heatmaps.get($("case-heatmap").value);
  viewer.scene.outlines = shown.outlines.filter((outline) => outlineChoices.get(outline.title) ?? outline.shown);
  viewer.draw();
}

const line = (tag, ...cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));

function showFacts(facts) {
  const answers = data.models.filter((model) => facts.get(`call/${model}`)).map((model) => {
    const [call, correct] = [facts.get(`call/${model}`), facts.get(`correct/${model}`)];
    const verdict = element("span", { className: { right: "good", wrong: "bad" }[correct] ?? "" }, correct ? `${call}, ${correct}` : call);
    return line("td", model, verdict, `${Math.round(100 * facts.get(`confidence/${model}`))}%`, figure(facts.get(`score/${model}`)));
  });
  $("case-answers").replaceChildren(line("th", "Model", "Call", "Sure", "Score"), ...answers);
  const known = data.columns.filter((column) => facts.get(column.key) !== null);
  $("case-labels").textContent = known
    .filter((column) => !column.model && !column.key.startsWith("group/"))
    .map((column) => `${column.title}: ${facts.get(column.key)}`)
    .join(" · ");
  const figures = known.filter((column) => column.use === "ranking" && column.group !== "Answer");
  $("case-figures").replaceChildren(...figures.map((column) => line("td", titleOf(column), figure(facts.get(column.key)))));
}

function showEdits(id, edited) {
  const cards = (edited?.edits ?? []).map(({ title, pair, scores }) => {
    const moves = scores.map(([model, before, after, was, now]) =>
      element("div", { className: was === now ? "" : "clear" },
        `${model}: score ${figure(before)} to ${figure(after)}, ${was === now ? `still ${was}` : `${was} to ${now}`}`));
    const card = element("figure", {}, element("figcaption", {}, element("b", {}, title), " ", element("small", {}, id), ...moves));
    if (pair.every((key) => edited.pictures[key])) {
      const images = pair.map((key, place) => element("img", { src: edited.pictures[key], alt: place ? "After" : "Before" }));
      card.append(element("div", { className: "pictures" }, ...images));
    }
    return card;
  });
  const unpictured = cards.some((card) => !card.querySelector("img"));
  $("case-edits").replaceChildren(...cards);
  $("case-to-edits").textContent = cards.length ? `See its ${cards.length} edits` : "";
  $("case-edits-note").textContent = !cards.length
    ? "This photograph was not among those that the shortcut tests edited."
    : `The largest change comes first.${unpictured ? ` To add the missing pictures, run ${$("case-command").textContent}.` : ""}`;
}

$("case-controls").oninput = $("case-controls").onchange = redraw;
$("case-zoom-in").onclick = () => viewer.zoomBy(1.5);
$("case-zoom-out").onclick = () => viewer.zoomBy(1 / 1.5);
$("case-fit").onclick = () => viewer.fit();
$("case-close").onclick = () => $("case").close();
$("case").onkeydown = (event) => {
  const typing = event.target.matches("select, input[type=range]") || event.ctrlKey || event.metaKey || event.altKey;
  const scrolling = event.target !== $("case-picture") && !"+=-".includes(event.key);
  if (shown && !typing && !scrolling && viewer.press(event)) event.preventDefault();
};
