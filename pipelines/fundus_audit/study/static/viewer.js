// Draws a photograph with its overlay and magnifier. Positions are shares of the picture's width and height.

export const COLOURS = { MA: "#00e5ff", HE: "#5c8dff", EX: "#3dff6e", SE: "#ffffff", artefact: "#b0b0b0", other: "#ff6bf0" };
const ZOOMS = [2, 3, 4, 6, 8];

export class Viewer {
  scene = null; // { photograph, heatmap, boxes, marks }
  magnifier = true;
  overlay = true;
  redFree = false;
  zoom = 3;
  #pointer = null;

  constructor(canvas, onClick) {
    this.canvas = canvas;
    const locate = (event) => {
      const { left, top, width, height } = canvas.getBoundingClientRect();
      const share = (value) => Math.min(1, Math.max(0, value));
      return { x: share((event.clientX - left) / width), y: share((event.clientY - top) / height) };
    };
    const follow = (pointer) => {
      this.#pointer = pointer;
      this.draw();
    };
    canvas.onpointermove = (event) => follow(locate(event));
    canvas.onpointerleave = () => follow(null);
    canvas.onpointerdown = (event) => onClick(locate(event), event.button !== 0 || event.shiftKey);
    canvas.oncontextmenu = (event) => event.preventDefault();
    canvas.onwheel = (event) => {
      event.preventDefault();
      this.zoom = ZOOMS[ZOOMS.indexOf(this.zoom) - Math.sign(event.deltaY)] ?? this.zoom;
      this.draw();
    };
    new ResizeObserver(() => this.draw()).observe(canvas.parentElement);
  }

  /** The distance between two positions in screen pixels. */
  distance(a, b) {
    return Math.hypot((a.x - b.x) * this.canvas.clientWidth, (a.y - b.y) * this.canvas.clientHeight);
  }

  draw() {
    const { canvas, scene } = this;
    const room = canvas.parentElement;
    if (!scene || !room.clientWidth) return;
    const { naturalWidth, naturalHeight } = scene.photograph;
    const fit = Math.min(room.clientWidth / naturalWidth, room.clientHeight / naturalHeight);
    const [width, height] = [Math.floor(naturalWidth * fit), Math.floor(naturalHeight * fit)];
    Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    const pen = canvas.getContext("2d");
    pen.scale(canvas.width / width, canvas.height / height);
    pen.imageSmoothingQuality = "high";
    this.#paint(pen, (this.overlay && scene.heatmap) || scene.photograph, 0, 0, width, height);

    if (!this.magnifier || !this.#pointer) return;
    // The lens is centred on the pointer, so a click lands on what it shows. It looks under the heatmap.
    const [x, y] = [this.#pointer.x * width, this.#pointer.y * height];
    const lens = new Path2D();
    lens.arc(x, y, Math.min(width, height) / 7, 0, 2 * Math.PI);
    pen.save();
    pen.clip(lens);
    pen.fill(lens);
    this.#paint(pen, scene.photograph, x - x * this.zoom, y - y * this.zoom, width * this.zoom, height * this.zoom);
    pen.restore();
    Object.assign(pen, { strokeStyle: "#fff9", lineWidth: 1.5 });
    pen.stroke(lens);
  }

  #paint(pen, picture, left, top, width, height) {
    pen.drawImage(picture, left, top, width, height);
    if (this.redFree && picture === this.scene.photograph) {
      pen.save();
      Object.assign(pen, { globalCompositeOperation: "multiply", fillStyle: "#0f0" });
      pen.fillRect(left, top, width, height);
      Object.assign(pen, { globalCompositeOperation: "saturation", fillStyle: "#000" });
      pen.fillRect(left, top, width, height);
      pen.restore();
    }
    if (!this.overlay) return;
    Object.assign(pen, { strokeStyle: COLOURS.MA, lineWidth: 1.5 });
    for (const [x0, y0, x1, y1] of this.scene.boxes ?? []) {
      pen.strokeRect(left + x0 * width, top + y0 * height, (x1 - x0) * width, (y1 - y0) * height);
    }
    for (const { region, x, y } of this.scene.marks ?? []) {
      pen.strokeStyle = COLOURS[region];
      pen.beginPath();
      pen.arc(left + x * width, top + y * height, Math.max(6, width / 130), 0, 2 * Math.PI);
      pen.stroke();
    }
  }
}
