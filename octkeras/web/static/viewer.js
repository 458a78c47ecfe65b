// The viewer of both pages: an eye's slices, with a strip of marks, the photograph, zoom, contrast and heat maps.
import { make } from "./common.js";

const MARKUP = `
  <div id="stage">
    <div id="layers"><img id="scan" alt="The scan" draggable="false" hidden><img id="heat" alt="" hidden></div>
    <p id="no-picture" hidden>This scan cannot be shown.</p>
  </div>
  <figure id="localizer" hidden>
    <img alt="The infrared photograph, with this slice’s line">
    <svg viewBox="0 0 1 1" preserveAspectRatio="none" aria-hidden="true"><path id="lines"/><path id="line"/></svg>
  </figure>
  <div id="slices" hidden>
    <label id="slice-number" for="slice"></label>
    <div id="strip" aria-hidden="true"></div>
    <input id="slice" type="range" min="0">
  </div>
  <div id="controls">
    <label id="heat-switch" hidden><input id="show-heat" type="checkbox"> Heat map</label>
    <label>Zoom <input id="zoom" type="range" min="1" max="8" step="0.1" value="1"></label>
    <label>Brightness <input id="brightness" type="range" min="0.5" max="3" step="0.05" value="1"></label>
    <label>Contrast <input id="contrast" type="range" min="0.5" max="3" step="0.05" value="1"></label>
    <button id="reset" type="button">Reset</button>
  </div>`;

const pathOf = (line) => (line ? `M${line[0]} ${line[1]}L${line[2]} ${line[3]}` : "");

/**
 * Fills an empty element; a page has one. A slice is `{ picture, number, mark, title, heat, line }`, all optional:
 * `picture` and `heat` are addresses, `number` is the one to show if it is not the slice's place from 1, `mark` is
 * "full", "half" or "cross" on the strip, with `title` as its tooltip, and `line` is [x, y, x, y] on the photograph,
 * from 0 to 1.
 */
export class Viewer {
  /** Hears the index of each slice that is turned to. */
  onslice = () => {};
  index = 0;
  #root;
  #slices = [];
  #caption = null;
  #pan = [0, 0];
  #zoom = 1;

  constructor(root) {
    this.#root = root;
    root.classList.add("viewer");
    root.innerHTML = MARKUP;
    const stage = this.#part("stage");
    stage.onwheel = (event) => {
      event.preventDefault();
      const box = stage.getBoundingClientRect();
      const at = [event.clientX - box.left - box.width / 2, event.clientY - box.top - box.height / 2];
      this.#zoomTo(this.#zoom * (event.deltaY < 0 ? 1.2 : 1 / 1.2), at);
    };
    stage.onpointermove = (event) => {
      if (!event.buttons) return;
      this.#pan = [this.#pan[0] + event.movementX, this.#pan[1] + event.movementY];
      this.#draw();
    };
    this.#part("strip").onclick = ({ target }) => target.dataset.index && this.goTo(Number(target.dataset.index));
    this.#part("slice").oninput = () => this.goTo(this.#value("slice"));
    this.#part("zoom").oninput = () => this.#zoomTo(this.#value("zoom"));
    this.#part("brightness").oninput = this.#part("contrast").oninput = () => this.#draw();
    this.#part("show-heat").onchange = () => this.#drawHeat();
    this.#part("reset").onclick = () => {
      this.#part("brightness").value = this.#part("contrast").value = 1;
      this.#zoomTo(1);
    };
    this.#part("scan").onload = this.#part("scan").onerror = ({ type }) => this.#setVisible(type === "load");
  }

  /** Whether a picture is on the screen. */
  get isShown() {
    return !this.#part("scan").hidden;
  }

  /** Open `{ slices, photograph, total, noun }` at an index. Resolves to whether that slice could be shown. */
  show({ slices, photograph, total = slices.length, noun = "Slice" }, index = 0) {
    this.#slices = slices;
    this.#caption = (number) => `${noun} ${number} of ${total}`;
    this.#part("scan").hidden = this.#part("no-picture").hidden = this.#part("heat").hidden = true;
    this.#part("slices").hidden = slices.length < 2;
    this.#part("slice").max = slices.length - 1;
    this.#part("heat-switch").hidden = !slices.some((slice) => slice.heat);
    this.#part("localizer").hidden = !photograph;
    if (photograph) this.#part("localizer").firstElementChild.src = photograph;
    this.#part("lines").setAttribute("d", slices.map((slice) => pathOf(slice.line)).join(""));
    this.drawStrip();
    this.#zoomTo(1);
    return this.goTo(index);
  }

  /** Draw the marks again, after a change to the slices' `mark` or `title`. */
  drawStrip() {
    const cells = this.#slices.map(({ mark, title }, index) => {
      const cell = make("span", { className: mark ?? "", title: title ?? "" });
      cell.dataset.index = index;
      cell.ariaCurrent = index === this.index;
      return cell;
    });
    this.#part("strip").replaceChildren(...cells);
  }

  step(count) {
    return this.goTo(this.index + count);
  }

  /** Resolves to whether the slice is on the screen: not if it has no picture, or another was asked for meanwhile. */
  async goTo(index) {
    if (!this.#slices.length) return false;
    const [scan, cells] = [this.#part("scan"), this.#part("strip").children];
    cells[this.index]?.removeAttribute("aria-current");
    this.index = this.#part("slice").value = Math.max(0, Math.min(this.#slices.length - 1, index));
    cells[this.index].ariaCurrent = true;
    const { picture, line, number = this.index + 1 } = this.#slices[this.index];
    this.#part("slice-number").textContent = this.#part("slice").ariaValueText = this.#caption(number);
    this.#part("line").setAttribute("d", pathOf(line));
    if (picture) scan.src = picture;
    else scan.removeAttribute("src");
    if (!picture) this.#setVisible(false);
    this.#drawHeat();
    this.onslice(this.index);
    const decoded = await scan.decode().then(() => true, () => false);
    if (decoded) this.#setVisible(true);
    return decoded;
  }

  /** Act on ← → Home End + and −, and return whether the key was one of those. */
  handleKey(event) {
    const keys = {
      ArrowLeft: () => this.step(-1),
      ArrowRight: () => this.step(1),
      Home: () => this.goTo(0),
      End: () => this.goTo(Infinity),
      "+": () => this.#zoomTo(this.#zoom * 1.4),
      "-": () => this.#zoomTo(this.#zoom / 1.4),
    };
    const elsewhere = event.target.closest("input:not(#slice, [type=checkbox]), textarea, select");
    if (!keys[event.key] || elsewhere || event.ctrlKey || event.metaKey || event.altKey) return false;
    event.preventDefault();
    keys[event.key]();
    return true;
  }

  #part(id) {
    return this.#root.querySelector(`#${id}`);
  }

  #value(id) {
    return this.#part(id).valueAsNumber;
  }

  /** A slice that fails must not leave the one before it on the screen, under its own number. */
  #setVisible(visible) {
    if (!this.#slices.length) return;
    this.#part("scan").hidden = !visible;
    this.#part("no-picture").hidden = visible;
    this.#drawHeat();
  }

  #drawHeat() {
    const heat = this.isShown && this.#part("show-heat").checked && this.#slices[this.index]?.heat;
    this.#part("heat").hidden = !heat;
    if (heat) this.#part("heat").src = heat;
  }

  /** The point `at`, measured from the stage's centre, stays where it is. */
  #zoomTo(zoom, at = [0, 0]) {
    const before = this.#zoom;
    this.#part("zoom").value = zoom;
    this.#zoom = this.#value("zoom");
    this.#pan = this.#pan.map((offset, axis) => at[axis] - ((at[axis] - offset) * this.#zoom) / before);
    this.#draw();
  }

  #draw() {
    const { width, height } = this.#part("stage").getBoundingClientRect();
    const room = [width, height].map((side) => (side * (this.#zoom - 1)) / 2);
    this.#pan = this.#pan.map((offset, axis) => Math.max(-room[axis], Math.min(room[axis], offset)));
    Object.assign(this.#part("layers").style, { scale: this.#zoom, translate: `${this.#pan[0]}px ${this.#pan[1]}px` });
    this.#part("scan").style.filter = `brightness(${this.#value("brightness")}) contrast(${this.#value("contrast")})`;
  }
}
