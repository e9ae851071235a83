// Searches, filters and sorts the photographs, and follows the report's links to them.

import { openCase } from "./case.js";
import { columns, data, figure, pictures, titleOf, unpack, valuesOf, whose } from "./cases.js";
import { $, element } from "./elements.js";

const PAGE = 12;
const filters = new Map(); // each one's control, by its column's key
let [found, first, current] = [[], 0, 0]; // the rows that match, the page's first, and the open one's place
let listing = 0; // Only the latest list that was asked for is shown.

function addControls() {
  for (const column of data.columns.filter(({ use }) => use === "filter")) {
    const choices = column.choices?.map((choice) => element("option", { value: choice }, choice));
    const control = choices
      ? element("select", {}, element("option", { value: "" }, "any"), ...choices)
      : element("input", { placeholder: "a value, or >60" });
    filters.set(column.key, control);
    const chief = column.key === "grade" || column.model;
    $(chief ? "case-filters" : "case-more-filters").append(element("label", {}, titleOf(column), control));
  }
  const rankings = data.columns.filter(({ use }) => use === "ranking");
  for (const [label, group] of Map.groupBy(rankings, (column) => whose(column) + column.group)) {
    const options = group.map((column) => element("option", { value: column.key }, titleOf(column)));
    $("case-sort").append(element("optgroup", { label }, ...options));
  }
}

const number = (text) => Number.parseFloat(text.replace(",", "."));

function matcher(control) {
  if (control.matches("select")) return (cell) => cell === control.value;
  const typed = control.value.trim().toLowerCase();
  const [, sign, equal, limit] = typed.match(/^([<>])(=?)\s*(.+)$/) ?? [];
  if (!sign) return (cell) => cell.toLowerCase() === typed;
  return (cell) => (sign === ">" ? number(cell) > number(limit) : number(cell) < number(limit)) || (equal && number(cell) === number(limit));
}

async function matchingRows() {
  const ids = await valuesOf();
  const typed = $("case-search").value.trim().toLowerCase();
  const name = typed.replace(/\.(jpe?g|png|tiff?|dcm|bmp)$/, "");
  let rows = [...ids.keys()].filter((row) => ids[row].toLowerCase().includes(name));
  if ($("case-pictured").checked) rows = rows.filter((row) => pictures.has(ids[row]));
  for (const [key, control] of filters) {
    if (!control.value.trim()) continue;
    const [values, matches] = [await valuesOf(key), matcher(control)];
    rows = rows.filter((row) => values[row] !== null && matches(values[row]));
  }
  const ranking = $("case-sort").value && (await valuesOf($("case-sort").value));
  if (ranking) rows = rows.filter((row) => ranking[row] !== null || typed);
  const order = Number($("case-order").value);
  const exact = ids.map((id) => (name === "" ? 0 : (id.toLowerCase() === name) + id.toLowerCase().endsWith(`/${name}`) / 2));
  const pictured = ids.map((id) => pictures.has(id));
  return rows.sort((a, b) => exact[b] - exact[a] || (ranking && order * (ranking[a] - ranking[b])) || pictured[b] - pictured[a]);
}

async function list() {
  const asked = ++listing;
  $("case-list").ariaBusy = true;
  const rows = await matchingRows();
  if (asked !== listing) return;
  [found, first] = [rows, 0];
  await showPage();
}

async function showPage() {
  const asked = listing;
  const [ids, sort] = [await valuesOf(), $("case-sort").value];
  const filtered = [...filters].filter(([, control]) => control.value).map(([key]) => key);
  const answers = data.models.flatMap((model) => [`call/${model}`, `correct/${model}`]);
  const keys = [...new Set([sort, "grade", ...answers, ...filtered])].filter((key) => columns.has(key));
  const values = await Promise.all(keys.map(valuesOf));
  const lines = await Promise.all(
    found.slice(first, first + PAGE).map(async (row, place) => {
      const packed = pictures.get(ids[row]);
      const picture = packed ? element("img", { src: (await unpack(packed)).photograph, alt: "" }) : element("small", {}, "none");
      const cells = values.map((column, index) => (keys[index] === sort ? figure(column[row]) : (column[row] ?? "")));
      const name = element("td", { className: "text" }, element("button", {}, ids[row]));
      const figures = cells.map((cell) => element("td", { className: cell === "wrong" ? "bad" : "" }, cell));
      return element("tr", { onclick: () => openAt(first + place) }, element("td", {}, picture), name, ...figures);
    }),
  );
  if (asked !== listing) return;
  const titles = keys.map((key) => element("th", {}, titleOf(columns.get(key))));
  $("case-list").replaceChildren(element("tr", {}, element("th", {}, "Picture"), element("th", { className: "text" }, "Id"), ...titles), ...lines);
  $("case-count").textContent = summary(ids, lines.length);
  $("case-earlier").disabled = first === 0;
  $("case-later").disabled = first + PAGE >= found.length;
  $("case-list").ariaBusy = false;
}

function summary(ids, lines) {
  const count = (amount) => amount.toLocaleString("en");
  const pictured = found.filter((row) => pictures.has(ids[row])).length;
  const matches = found.length
    ? `Rows ${count(first + 1)} to ${count(first + lines)} of ${count(found.length)}, of which ${count(pictured)} have pictures.`
    : "No photograph matches.";
  if (ids.length === data.audited) return matches;
  return `${matches} The page has room for ${count(ids.length)} of the ${count(data.audited)} photographs, so it lists those nearest the ends of the rankings.`;
}

function openAt(place) {
  current = place;
  $("case-previous").disabled = place === 0;
  $("case-next").disabled = place === found.length - 1;
  return openCase(found[place], $("case-sort").value);
}

function clear() {
  for (const control of [$("case-search"), $("case-sort"), ...filters.values()]) control.value = "";
  $("case-order").value = "-1";
  $("case-pictured").checked = false;
}

async function search() {
  await list();
  if (found.length) openAt(0);
}

function follow({ sort, filters: wanted, case: id }) {
  clear();
  if (id) {
    $("case-search").value = id;
    return search();
  }
  if (columns.has(sort)) $("case-sort").value = sort;
  for (const [key, value] of Object.entries(JSON.parse(wanted))) {
    const control = filters.get(key);
    if (!control) continue;
    control.value = value;
    control.closest("details")?.setAttribute("open", "");
  }
  return list();
}

function turn(pages) {
  first += pages * PAGE;
  showPage();
}

addControls();
$("case-form").oninput = list;
$("case-form").onsubmit = (event) => event.preventDefault();
$("case-search").onkeydown = (event) => {
  if (event.key !== "Enter") return;
  event.preventDefault();
  search();
};
$("case-reset").onclick = (event) => {
  event.preventDefault();
  clear();
  list();
};
$("case-earlier").onclick = () => turn(-1);
$("case-later").onclick = () => turn(1);
$("case-previous").onclick = () => openAt(current - 1);
$("case-next").onclick = () => openAt(current + 1);
for (const link of document.querySelectorAll("a[href='#cases']:is([data-sort], [data-case])")) {
  link.onclick = (event) => {
    if (link.dataset.case) { // The reader keeps their place on the page.
      event.preventDefault();
      event.stopPropagation();
    }
    follow(link.dataset);
  };
}
list();
