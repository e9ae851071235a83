// The panel's buttons and their keys.
// A control is { label, key, act }, with optional { pressed, disabled, colour, answers, repeats }.
// One that `answers` is part of the answer. One that `repeats` may be pressed in quick succession.

import { element } from "./elements.js";

export const DOUBLED = 500; // milliseconds within which a second press is the same press
let last = { key: null, at: -Infinity };

/** The letter or digit that a key stands for, on any layout. */
export function keyName({ key, code }) {
  if (/^Digit\d$/.test(code)) return code.at(-1); // On AZERTY these give & é " without Shift.
  if (key.length === 1 && !/[\x20-\x7e]/.test(key) && /^Key[A-Z]$/.test(code)) return code.at(-1);
  return { " ": "Space", Backspace: "Del", Delete: "Del", Escape: "Esc" }[key] ?? (key.length === 1 ? key.toUpperCase() : key);
}

/** Whether this press counts. A doubled one would take back what the first had ticked. */
export function counts(control) {
  if (control.disabled) return false;
  const doubled = control.key === last.key && performance.now() - last.at < DOUBLED;
  if (doubled && !control.repeats) return false;
  last = { key: control.key, at: performance.now() };
  return true;
}

export function forgetPresses() {
  last = { key: null, at: -Infinity };
}

/** It is never truly disabled, because that would drop the focus, and the next Enter would save. */
export function button(control, onPress) {
  const { label, key, pressed = null, disabled = false, colour } = control;
  const made = element("button", { ariaPressed: pressed, ariaDisabled: disabled, onclick: (event) => onPress(control, event) });
  made.append(element("span", {}, label));
  if (key !== label) made.append(element("kbd", { ariaHidden: true }, key));
  made.classList.toggle("swatch", Boolean(colour));
  made.style.setProperty("--colour", colour ?? null);
  return made;
}

export function fieldset({ legend, hint, layout = "", controls }, onPress) {
  const made = element("fieldset", { className: layout }, ...controls.map((control) => button(control, onPress)));
  if (legend) made.prepend(element("legend", {}, legend));
  if (hint) made.append(element("span", { className: "quiet" }, hint));
  return made;
}
