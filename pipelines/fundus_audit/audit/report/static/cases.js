// The explorer's data. Each part is unpacked when it is first asked for.

import { $ } from "./elements.js";

export const data = JSON.parse($("case-data").textContent);
export const columns = new Map(data.columns.map((column) => [column.key, column]));
export const [pictures, edits] = [new Map(data.pictures), new Map(data.edits)];

export async function unpack(text) {
  const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

const unpacked = new Map();

/** A column's value for each row, or with no key the ids. */
export function valuesOf(key) {
  if (!unpacked.has(key)) unpacked.set(key, unpack(key ? columns.get(key).values : data.ids));
  return unpacked.get(key);
}

export function figure(number) {
  return number === null ? "" : number.toFixed(Math.abs(number) < 10 ? 2 : 1);
}

export const whose = (column) => (data.models.length > 1 && column.model ? `${column.model}: ` : "");

export const titleOf = (column) => `${whose(column)}${column.group && column.group !== "Answer" ? `${column.group} ` : ""}${column.title}`;
