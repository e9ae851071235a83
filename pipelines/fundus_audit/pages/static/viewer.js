// Shows a photograph with its overlays, for the report's explorer and the reader study.
// A point is { x, y } in shares of the photograph's width and height. A spot is { x, y } in the canvas's CSS pixels.

const MOST_ZOOM = 16;
const LENS_POWERS = [2, 3, 4, 6, 8];
const SLOP = { mouse: 4, pen: 6, touch: 10 }; // pixels that a pointer may wander, and still tap
const REACH = { mouse: 9, pen: 12, touch: 20 }; // pixels within which a tap is on a mark
const HOLD = 400; // milliseconds for which a finger rests before it aims with the magnifier
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
const apart = (a, b) => Math.hypot(a.x - b.x, a.y - b.y);

/** A copy of a picture, with `change` applied to its RGBA bytes. */
export function recoloured(picture, change) {
  const canvas = Object.assign(document.createElement("canvas"), { width: picture.width, height: picture.height });
  const pen = canvas.getContext("2d", { willReadFrequently: true });
  pen.drawImage(picture, 0, 0);
  const pixels = pen.getImageData(0, 0, canvas.width, canvas.height);
  change(pixels.data);
  pen.putImageData(pixels, 0, 0);
  return canvas;
}

export class Viewer {
  /**
   * `photograph` and `heatmap` are pictures of the same frame. `boxes` are [left, top, right, bottom] in shares.
   * `outlines` are { path, colour, dashed }, with a Path2D in shares. `marks` are { x, y, colour, selected }.
   */
  scene = null;
  overlay = true;
  opacity = 1; // of the heatmap
  redFree = false;
  magnifier = false;
  lensPower = 3;
  zoom = 1;
  cursor = null; // the point under the mouse, or where the keys or a held finger aim

  #centre = { x: 0.5, y: 0.5 };
  #pointers = new Map(); // the spot of each one that is down
  #gesture = null;
  #aimedBy = "mouse";
  #green = null;

  /**
   * `onTap(point, { erase, mark })` hears of a deliberate click or tap, with the index of any mark under it.
   * `onMove(mark, point)` hears that a mark was dragged. Only with `onTap` is there a cursor to aim.
   */
  constructor(canvas, { onTap, onMove } = {}) {
    Object.assign(this, { canvas, onTap, onMove });
    canvas.style.touchAction = "none";
    canvas.onpointerdown = (event) => this.#down(event);
    canvas.onpointermove = (event) => this.#move(event);
    canvas.onpointerup = canvas.onpointercancel = (event) => this.#up(event);
    canvas.onpointerleave = () => this.#aimedBy === "mouse" && this.#aim(null, "mouse");
    // Otherwise Chromium takes a quick drag for a fling, and swallows the next tap as the one that stops it.
    canvas.addEventListener("touchmove", (event) => event.preventDefault(), { passive: false });
    canvas.oncontextmenu = (event) => event.preventDefault();
    canvas.onwheel = (event) => {
      event.preventDefault();
      const pixels = event.deltaMode ? 33 * event.deltaY : event.deltaY;
      this.zoomBy(2 ** clamp(-pixels / (event.ctrlKey ? 70 : 250), -1, 1), this.#spotOfEvent(event));
    };
    new ResizeObserver(() => this.draw()).observe(canvas);
  }

  show(scene) {
    clearTimeout(this.#gesture?.hold);
    this.#gesture = this.#green = this.cursor = null;
    this.#pointers.clear();
    this.scene = scene;
    this.fit();
  }

  fit() {
    this.zoom = 1;
    this.draw();
  }

  /** What is under `spot` stays there. By default that is the cursor, or else the middle. */
  zoomBy(factor, spot = this.cursor ? this.spotOf(this.cursor) : this.#middle) {
    if (!this.scene) return;
    const held = this.pointAt(spot);
    this.zoom = clamp(this.zoom * factor, 1, MOST_ZOOM);
    const now = this.spotOf(held);
    this.#panBy(spot.x - now.x, spot.y - now.y);
  }

  /** Acts on a key of the viewer's own, and says whether it was one. */
  press({ key, shiftKey }) {
    if (key in ARROWS) this.#step(...ARROWS[key], shiftKey);
    else if (["+", "=", "PageUp"].includes(key)) this.zoomBy(Math.SQRT2);
    else if (["-", "PageDown"].includes(key)) this.zoomBy(Math.SQRT1_2);
    else if (key === "Home") this.fit();
    else return false;
    return true;
  }

  nextLensPower() {
    this.lensPower = LENS_POWERS[(LENS_POWERS.indexOf(this.lensPower) + 1) % LENS_POWERS.length];
  }

  /** As a click at the cursor would. If there is none yet, it appears. */
  tapAtCursor() {
    if (this.cursor) this.#tap(this.cursor, "mouse", false);
    else this.aimAt(this.#centre);
  }

  /** Moves the cursor as the keys do, and pans to keep it in view. */
  aimAt({ x, y }) {
    this.#aim({ x: clamp(x, 0, 1), y: clamp(y, 0, 1) }, "keys");
    const [spot, { clientWidth, clientHeight }] = [this.spotOf(this.cursor), this.canvas];
    this.#panBy(clamp(spot.x, 60, clientWidth - 60) - spot.x, clamp(spot.y, 60, clientHeight - 60) - spot.y);
  }

  spotOf({ x, y }) {
    const { left, top, width, height } = this.#box;
    return { x: left + x * width, y: top + y * height };
  }

  pointAt({ x, y }) {
    const { left, top, width, height } = this.#box;
    return { x: (x - left) / width, y: (y - top) / height };
  }

  get #middle() {
    return { x: this.canvas.clientWidth / 2, y: this.canvas.clientHeight / 2 };
  }

  /** Where the whole photograph lies, in the canvas's pixels. */
  get #box() {
    const [{ clientWidth, clientHeight }, { photograph }] = [this.canvas, this.scene];
    const scale = this.zoom * Math.min(clientWidth / photograph.width, clientHeight / photograph.height);
    const [width, height] = [scale * photograph.width, scale * photograph.height];
    return { left: clientWidth / 2 - this.#centre.x * width, top: clientHeight / 2 - this.#centre.y * height, width, height };
  }

  #spotOfEvent(event) {
    const { left, top } = this.canvas.getBoundingClientRect();
    return { x: event.clientX - left, y: event.clientY - top };
  }

  #panBy(right, down) {
    const { width, height } = this.#box;
    this.#centre = { x: this.#centre.x - right / width, y: this.#centre.y - down / height };
    this.draw();
  }

  #step(right, down, fine) {
    if (!this.onTap) return this.#panBy(-60 * right, -60 * down);
    const [pixels, from] = [fine ? 1 : 12, this.spotOf(this.cursor ?? this.#centre)];
    this.aimAt(this.pointAt({ x: from.x + pixels * right, y: from.y + pixels * down }));
  }

  #aim(point, by) {
    [this.cursor, this.#aimedBy] = [point, by];
    this.draw();
  }

  #markAt(point, pointerType) {
    if (!this.overlay) return -1;
    const distances = (this.scene.marks ?? []).map((mark) => apart(this.spotOf(mark), this.spotOf(point)));
    const nearest = Math.min(...distances);
    return nearest <= (REACH[pointerType] ?? REACH.mouse) ? distances.indexOf(nearest) : -1;
  }

  #tap(point, pointerType, erase) {
    const inside = [point.x, point.y].every((share) => share >= 0 && share <= 1);
    if (inside) this.onTap?.({ x: point.x, y: point.y }, { erase, mark: this.#markAt(point, pointerType) });
  }

  // A gesture starts as a `tap`, and becomes a `pan`, the `drag` of a mark, or a held finger's `aim`.
  #down(event) {
    if (!this.scene) return;
    const spot = this.#spotOfEvent(event);
    this.canvas.setPointerCapture(event.pointerId);
    this.#pointers.set(event.pointerId, spot);
    clearTimeout(this.#gesture?.hold);
    if (this.#pointers.size > 1) {
      this.#gesture = { kind: "pan" };
      return this.#aim(null, "touch");
    }
    const mark = this.onMove && event.button === 0 ? this.#markAt(this.pointAt(spot), event.pointerType) : -1;
    const gesture = (this.#gesture = { kind: "tap", start: spot, mark, button: event.button });
    if (event.pointerType === "touch" && this.onTap && this.magnifier && mark < 0) {
      gesture.hold = setTimeout(() => {
        gesture.kind = "aim";
        this.#aim(this.pointAt(spot), "touch");
      }, HOLD);
    }
  }

  #move(event) {
    if (!this.scene) return;
    const [spot, last, gesture] = [this.#spotOfEvent(event), this.#pointers.get(event.pointerId), this.#gesture];
    if (event.pointerType !== "touch") this.#aim(this.pointAt(spot), "mouse");
    if (!last || !gesture) return;
    if (gesture.kind === "tap") {
      if (apart(spot, gesture.start) <= (SLOP[event.pointerType] ?? SLOP.mouse)) return;
      clearTimeout(gesture.hold);
      // Only the selected mark moves, so that a pan which starts on a mark does not take it along.
      gesture.kind = this.scene.marks?.[gesture.mark]?.selected ? "drag" : "pan";
    }
    const [other] = [...this.#pointers].filter(([id]) => id !== event.pointerId).map(([, place]) => place);
    this.#pointers.set(event.pointerId, spot);
    if (gesture.kind === "aim") return this.#aim(this.pointAt(spot), "touch");
    if (gesture.kind === "drag") {
      const from = this.spotOf(this.scene.marks[gesture.mark]);
      const { x, y } = this.pointAt({ x: from.x + spot.x - gesture.start.x, y: from.y + spot.y - gesture.start.y });
      gesture.to = { x: clamp(x, 0, 1), y: clamp(y, 0, 1) };
      return this.draw();
    }
    if (!other) return this.#panBy(spot.x - last.x, spot.y - last.y);
    // What is midway between the fingers stays midway.
    this.zoomBy(Math.max(1, apart(spot, other)) / Math.max(1, apart(last, other)), { x: (last.x + other.x) / 2, y: (last.y + other.y) / 2 });
    this.#panBy((spot.x - last.x) / 2, (spot.y - last.y) / 2);
  }

  #up(event) {
    const gesture = this.#gesture;
    if (!this.#pointers.delete(event.pointerId) || this.#pointers.size) return;
    clearTimeout(gesture.hold);
    this.#gesture = null;
    if (event.type === "pointerup") {
      const erase = gesture.button === 2 || event.shiftKey;
      if (gesture.kind === "tap" && gesture.button !== 1) this.#tap(this.pointAt(gesture.start), event.pointerType, erase);
      if (gesture.kind === "aim") this.#tap(this.cursor, "mouse", false);
      if (gesture.kind === "drag") this.onMove(gesture.mark, gesture.to);
    }
    if (event.pointerType === "touch") this.#aim(null, "touch");
    this.draw();
  }

  draw() {
    const { canvas, scene } = this;
    const { clientWidth, clientHeight } = canvas;
    if (!scene || !clientWidth || !clientHeight) return;
    this.#keepInView();
    canvas.width = clientWidth * devicePixelRatio;
    canvas.height = clientHeight * devicePixelRatio;
    const pen = canvas.getContext("2d");
    pen.scale(canvas.width / clientWidth, canvas.height / clientHeight);
    pen.imageSmoothingQuality = "high";
    this.#paint(pen, this.#box, this.opacity);
    if (!this.cursor) return;
    const spot = this.spotOf(this.cursor);
    if (this.magnifier) this.#paintLens(pen, spot);
    else if (this.#aimedBy === "keys") crosshair(pen, spot);
  }

  #keepInView() {
    const { width, height } = this.#box;
    const within = (share, seen) => (seen >= 1 ? 0.5 : clamp(share, seen / 2, 1 - seen / 2));
    this.#centre = {
      x: within(this.#centre.x, this.canvas.clientWidth / width),
      y: within(this.#centre.y, this.canvas.clientHeight / height),
    };
  }

  /** The lens's middle shows the cursor's point, and looks under the heatmap. It sits clear of a finger. */
  #paintLens(pen, spot) {
    const radius = Math.min(this.canvas.clientWidth, this.canvas.clientHeight) / 7;
    const lift = this.#aimedBy === "touch" ? radius + 40 : 0;
    const middle = { x: spot.x, y: spot.y - lift > radius / 2 ? spot.y - lift : spot.y + lift };
    const [width, height] = [this.#box.width * this.lensPower, this.#box.height * this.lensPower];
    const lens = new Path2D();
    lens.arc(middle.x, middle.y, radius, 0, 2 * Math.PI);
    pen.save();
    pen.clip(lens);
    pen.fillStyle = "#000";
    pen.fill(lens);
    this.#paint(pen, { left: middle.x - this.cursor.x * width, top: middle.y - this.cursor.y * height, width, height }, 0);
    pen.restore();
    outline(pen, lens, "#fff9");
    if (this.#aimedBy !== "mouse") crosshair(pen, middle);
  }

  #paint(pen, { left, top, width, height }, opacity) {
    const { photograph, heatmap, outlines = [], boxes, marks = [] } = this.scene;
    if (this.redFree) this.#green ??= recoloured(photograph, greenAsGrey);
    pen.drawImage(this.redFree ? this.#green : photograph, left, top, width, height);
    if (!this.overlay) return;
    if (heatmap) {
      pen.globalAlpha = opacity;
      pen.drawImage(heatmap, left, top, width, height);
      pen.globalAlpha = 1;
    }
    for (const { path, colour, dashed } of outlines) {
      const placed = new Path2D();
      placed.addPath(path, { a: width, d: height, e: left, f: top });
      pen.setLineDash(dashed ? [5, 4] : []);
      outline(pen, placed, colour);
    }
    pen.setLineDash([]);
    for (const [x0, y0, x1, y1] of boxes ?? []) {
      const box = new Path2D();
      box.rect(left + x0 * width, top + y0 * height, (x1 - x0) * width, (y1 - y0) * height);
      outline(pen, box, "#00e5ff");
    }
    marks.forEach((mark, index) => {
      const { x, y } = (this.#gesture?.mark === index && this.#gesture.to) || mark;
      const ring = new Path2D();
      ring.arc(left + x * width, top + y * height, mark.selected ? 13 : 9, 0, 2 * Math.PI);
      outline(pen, ring, mark.colour, mark.selected ? 3.5 : 2.5);
    });
  }
}

function greenAsGrey(bytes) {
  for (let red = 0; red < bytes.length; red += 4) bytes[red] = bytes[red + 2] = bytes[red + 1];
}

/** With a dark edge, which shows on any colour. */
function outline(pen, path, colour, width = 1.5) {
  Object.assign(pen, { strokeStyle: width < 2 ? "#0008" : "#000d", lineWidth: 2 * width, lineJoin: "round" });
  pen.stroke(path);
  Object.assign(pen, { strokeStyle: colour, lineWidth: width });
  pen.stroke(path);
}

/** Open in the middle, so that it does not hide what it aims at. */
function crosshair(pen, { x, y }) {
  const arms = Object.values(ARROWS).map(([right, down]) => `M${x + 7 * right} ${y + 7 * down}l${11 * right} ${11 * down}`);
  outline(pen, new Path2D(arms.join("")), "#fff");
}
