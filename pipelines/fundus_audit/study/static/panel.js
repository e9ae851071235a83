// The screen of one case: the photograph in its viewer, and the form beside it.

import { button, counts, fieldset, forgetPresses, keyName } from "./controls.js";
import { $ } from "./elements.js";
import { evidenceCaption, TASKS } from "./tasks.js";
import { Viewer } from "./viewer.js";

export class Panel {
  #form = null;
  #viewing = null;
  #controls = [];

  /** `page` has `busy()`, `rest()`, `pause()`, `save()` and `tell(message)`. */
  constructor(page) {
    this.page = page;
    this.viewer = new Viewer($("picture"), {
      onTap: (point, tap) => this.#act(() => this.#form.tap?.(point, tap)),
      onMove: (mark, point) => this.#act(() => this.#form.move(mark, point)),
    });
    this.viewer.magnifier = true;
    $("submit").onclick = page.save;
    $("note").oninput = () => {
      this.#viewing.draft.note = $("note").value;
      this.#viewing.changed();
    };
  }

  /** The answer, once it is complete. */
  get answer() {
    return this.#form.answer();
  }

  show(state, current, [photograph, heatmap], viewing) {
    const { done, total } = state.tasks.find((row) => row.task === current.task);
    const { viewer } = this;
    this.#viewing = viewing;
    this.#form = TASKS[current.task].form(state, viewing.draft, { viewer, retina: current.retina, tell: this.page.tell });
    $("title").textContent = TASKS[current.task].title;
    $("count").textContent = viewing.position === null ? "Practice, not counted" : `${done + 1} of ${total}`;
    Object.assign($("progress"), { max: total, value: done });
    $("note").value = viewing.draft.note;
    $("ai").hidden = !current.ai;
    $("ai-prediction").textContent = current.ai ? state.choices[current.ai.prediction] : "";
    $("ai-confidence").textContent = current.ai ? `${current.ai.percent}% confident` : "";
    $("ai-evidence").textContent = evidenceCaption(state, current);
    $("cover").hidden = true;
    $("case").hidden = $("picture").hidden = false;
    $("picture").focus();
    forgetPresses();
    viewer.overlay = true;
    viewer.show({ photograph, heatmap, boxes: current.boxes });
    this.#refresh();
  }

  onKey(event) {
    if (event.target === $("note")) {
      if (["Enter", "Escape"].includes(event.key) && !event.isComposing) {
        $("picture").focus();
        this.page.rest();
      }
      return;
    }
    const onButton = event.target.matches("button");
    let key = keyName(event);
    if (event.ctrlKey || event.metaKey) key = { Z: event.shiftKey ? "Y" : "Z", Y: "Y" }[key];
    if (event.altKey || !key || (onButton && ["Enter", "Space"].includes(key))) return;
    const control = this.#controls.find((each) => each.key === key);
    if (key === "Enter") this.page.save();
    else if (!control && !this.viewer.press({ key, shiftKey: event.shiftKey })) return;
    else if (control && !event.repeat && (!(event.ctrlKey || event.metaKey) || control.repeats)) this.#press(control);
    event.preventDefault();
  }

  #press(control, click) {
    if (this.page.busy() || !counts(control)) return;
    // After clicking an answer, Enter should save it. After any other button, Enter presses that again.
    if (control.answers && click?.detail) $("picture").focus();
    this.#act(control.act);
  }

  #act(change) {
    if (this.page.busy()) return;
    change();
    this.#viewing.changed();
    this.#refresh();
  }

  #tools() {
    const { viewer } = this;
    const toggle = (label, key, name) => ({ label, key, pressed: viewer[name], act: () => (viewer[name] = !viewer[name]) });
    const overlay = viewer.scene.heatmap ? "Heatmap" : viewer.scene.boxes ? "Boxes" : this.#form.marks && "Marks";
    return [
      toggle("Magnifier", "M", "magnifier"),
      { label: `Power ×${viewer.lensPower}`, key: "L", repeats: true, act: () => viewer.nextLensPower() },
      toggle("Red-free", "G", "redFree"),
      ...(overlay ? [toggle(overlay, "H", "overlay")] : []),
      { label: "Fit", key: "Home", repeats: true, act: () => viewer.fit() },
      { label: "Pause", key: "P", act: this.page.pause },
    ];
  }

  #refresh() {
    const [groups, tools] = [this.#form.groups(), this.#tools()];
    const buttons = () => [...document.querySelectorAll("aside button")];
    const focused = buttons().indexOf(document.activeElement);
    const press = (control, click) => this.#press(control, click);
    this.#controls = [...groups.flatMap((group) => group.controls), ...tools, ...(this.#form.keys?.() ?? [])];
    $("form").replaceChildren(...groups.map((group) => fieldset(group, press)));
    $("tools").replaceChildren(...tools.map((tool) => button(tool, press)));
    buttons()[focused]?.focus();
    $("submit").ariaDisabled = !this.answer;
    this.viewer.scene.marks = this.#form.marks?.();
    this.viewer.draw();
  }
}
