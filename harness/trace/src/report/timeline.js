// The zoomable timeline. Times are nanoseconds.

const HEIGHTS = { overview: 22, axis: 26, bars: 26, curves: 76 };
const NARROWEST_VIEW = 100;
const THINNEST_BAR = 2;
const CURVE_COLOURS = { Temperature: ["bad"], Power: ["warn"], other: ["busy", "violet", "good", "warn"] };

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

// In the unit that suits the time, with enough decimals to show a difference of `step`.
function formatTime(time, step = time / 1000) {
  const [scale, unit] = [[1e9, "s"], [1e6, "ms"], [1e3, "µs"]].find(([scale]) => time >= scale) ?? [1, "ns"];
  const decimals = clamp(Math.ceil(Math.log10(scale / step) - 1e-9), 0, Math.log10(scale));
  return time === 0 ? "0" : `${Number((time / scale).toFixed(decimals))} ${unit}`;
}

// The least of 1, 2, 5, 10 and so on that is no less than `value`.
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 5, 10].map((digit) => digit * power).find((round) => round >= value);
}

// The index of the last point at or before `time`, or -1.
function pointAt(points, time) {
  let [low, high] = [0, points.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (points[middle][0] <= time) low = middle + 1;
    else high = middle;
  }
  return low - 1;
}

class Timeline {
  constructor(root, run, onChange) {
    Object.assign(this, { root, run, onChange, end: Math.max(run.end, NARROWEST_VIEW), rows: [] });
    [this.from, this.to] = [0, this.end];
    this.faults = run.lanes.filter((lane) => lane.group === "Faults").flatMap((lane) => lane.bars);
    this.canvas = element("canvas", "");
    this.labels = element("div", "labels");
    root.append(this.labels, this.canvas);
    this.height = 0;
    this.addRow({ kind: "overview" }, "");
    this.addRow({ kind: "axis" }, "");
    run.lanes.forEach((lane) => this.addLane(lane));
    this.listen();
  }

  addRow(row, ...label) {
    const height = HEIGHTS[row.kind];
    this.rows.push(Object.assign(row, { top: this.height, height, label: element("div", row.kind, ...label) }));
    row.label.style.height = `${height}px`;
    this.labels.append(row.label);
    this.height += height;
  }

  // Each lane of bars has a row. The curves of a group share one.
  addLane(lane) {
    const last = this.rows.at(-1);
    const title = this.run.facts.gpus > 1 ? `${lane.group} ${lane.gpu}` : lane.group;
    const opensGroup = last.title !== title;
    const heading = element("b", "", opensGroup ? title : "");
    if (lane.bars.length > 0) {
      return this.addRow({ kind: "bars", title, opensGroup, lane }, heading, element("span", "", lane.name));
    }
    if (opensGroup || last.kind !== "curves") {
      this.addRow({ kind: "curves", title, opensGroup, lanes: [] }, heading, element("span", "legend"));
    }
    const row = this.rows.at(-1);
    const colours = CURVE_COLOURS[lane.group] ?? CURVE_COLOURS.other;
    lane.colour = colours[row.lanes.length % colours.length];
    lane.points.sort((a, b) => a[0] - b[0]);
    row.lanes.push(lane);
    row.label.lastChild.append(element("span", `key ${lane.colour}`, lane.name));
  }

  show(from, to) {
    const span = clamp(to - from, NARROWEST_VIEW, this.end);
    this.from = clamp((from + to - span) / 2, 0, this.end - span);
    this.to = this.from + span;
    this.draw();
  }

  fit(start, end) {
    const margin = (end - start) / 8;
    this.show(start - margin, end + margin);
  }

  // Marks an instant, and shows it with `reach` on either side.
  mark(time, reach) {
    this.marked = time;
    this.show(time - reach, time + reach);
  }

  zoom(factor, fixed = (this.from + this.to) / 2) {
    factor = Math.max(factor, NARROWEST_VIEW / (this.to - this.from));
    this.show(fixed - (fixed - this.from) * factor, fixed + (this.to - fixed) * factor);
  }

  pan(share) {
    const step = (this.to - this.from) * share;
    this.show(this.from + step, this.to + step);
  }

  x = (time) => ((time - this.from) / (this.to - this.from)) * this.width;
  timeAt = (x) => this.from + (x / this.width) * (this.to - this.from);
  rowAt = (y) => this.rows.find((row) => y >= row.top && y < row.top + row.height);

  // The narrowest bar under the pointer.
  barAt(row, x) {
    const under = ([start, end]) => x >= this.x(start) - 3 && x <= this.x(end) + 3;
    return row?.lane?.bars.filter(under).sort((a, b) => a[1] - a[0] - (b[1] - b[0]))[0];
  }

  listen() {
    const { canvas } = this;
    new ResizeObserver(() => this.draw()).observe(this.root);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.draw());
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) this.pan(event.deltaX / this.width);
      else this.zoom(Math.exp(event.deltaY / 300), this.timeAt(event.offsetX));
    }, { passive: false });
    canvas.addEventListener("pointerdown", (event) => {
      canvas.setPointerCapture(event.pointerId);
      this.drag = { x: event.offsetX, distance: 0, row: this.rowAt(event.offsetY) };
      this.move(event);
    });
    canvas.addEventListener("pointermove", (event) => this.move(event));
    canvas.addEventListener("pointerup", (event) => {
      const bar = this.drag?.distance < 4 && this.barAt(this.drag.row, event.offsetX);
      this.drag = null;
      if (bar) this.fit(bar[0], bar[1]);
    });
    canvas.addEventListener("pointerleave", () => {
      [this.pointer, this.drag, byId("tip").hidden] = [null, null, true];
      this.draw();
    });
    this.root.addEventListener("keydown", (event) => {
      const [closer, further] = [() => this.zoom(0.5), () => this.zoom(2)];
      const [left, right] = [() => this.pan(-0.2), () => this.pan(0.2)];
      const action = { "+": closer, "=": closer, "-": further, ArrowLeft: left, ArrowRight: right }[event.key];
      if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      action();
    });
  }

  move(event) {
    const [x, drag] = [event.offsetX, this.drag];
    this.pointer = x;
    if (drag?.row?.kind === "overview") {
      this.pan(((x / this.width) * this.end - (this.from + this.to) / 2) / (this.to - this.from));
    } else if (drag) {
      this.pan((drag.x - x) / this.width);
      Object.assign(drag, { x, distance: drag.distance + Math.abs(drag.x - x) });
    } else {
      this.draw();
    }
    this.explain(event);
  }

  explain(event) {
    const [tip, row, time] = [byId("tip"), this.rowAt(event.offsetY), this.timeAt(event.offsetX)];
    const [bar, lines] = [this.barAt(row, event.offsetX), []];
    const pixel = (this.to - this.from) / this.width;
    if (bar) {
      const from = `from ${formatTime(bar[0], Math.min(pixel, bar[0] / 1000))}, for ${formatTime(bar[1] - bar[0])}`;
      lines.push(element("b", "", bar[2]), element("div", "dim", from));
    } else if (row?.kind === "curves") {
      for (const lane of row.lanes) {
        const value = lane.points[pointAt(lane.points, time)]?.[1] ?? 0;
        lines.push(element("div", `key ${lane.colour}`, `${lane.name}: ${value} ${lane.unit}`));
      }
      lines.push(element("div", "dim", `at ${formatTime(time, pixel)}`));
    }
    tip.replaceChildren(...lines);
    tip.hidden = lines.length === 0;
    tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 24)}px`;
    tip.style.top = `${event.clientY + 16}px`;
  }

  draw() {
    const [canvas, scale] = [this.canvas, devicePixelRatio];
    this.width = Math.max(this.root.clientWidth - this.labels.offsetWidth, 1);
    Object.assign(canvas, { width: this.width * scale, height: this.height * scale });
    Object.assign(canvas.style, { width: `${this.width}px`, height: `${this.height}px` });
    this.pen = Object.assign(canvas.getContext("2d"), { font: `11px ${colour("font")}`, textBaseline: "middle" });
    this.pen.scale(scale, scale);
    const top = HEIGHTS.overview + HEIGHTS.axis;
    for (const [start, end] of this.faults) this.fill("shade", ...this.extent(start, end), top, this.height - top);
    for (const row of this.rows) {
      if (row.opensGroup) this.fill("line", 0, this.width, row.top, 1);
      const painters = { overview: this.overview, axis: this.axis, bars: this.bars, curves: this.curves };
      painters[row.kind].call(this, row);
    }
    if (this.marked !== undefined) this.fill("busy", this.x(this.marked) - 0.5, 1.5, top, this.height);
    if (this.pointer) this.fill("dim", this.pointer, 0.6, top, this.height);
    this.onChange(this);
  }

  // The left edge and the width on the screen. Far edges are pulled in, as a canvas is not exact.
  extent(start, end) {
    const [left, right] = [start, end].map((time) => clamp(this.x(time), -10, this.width + 10));
    return [left, Math.max(right - left, THINNEST_BAR)];
  }

  fill(name, left, width, top, height) {
    this.pen.fillStyle = colour(name);
    this.pen.fillRect(left, top, width, height);
  }

  text(name, text, left, middle) {
    this.pen.fillStyle = colour(name);
    this.pen.fillText(text, left, middle);
  }

  overview({ top, height }) {
    const extent = (start, end) => [(start / this.end) * this.width, Math.max(((end - start) / this.end) * this.width, 3)];
    this.fill("line", 0, this.width, top + 8, height - 16);
    for (const [start, end] of this.faults) this.fill("bad", ...extent(start, end), top + 8, height - 16);
    const [left, width] = extent(this.from, this.to);
    this.pen.strokeStyle = colour("busy");
    this.pen.strokeRect(left + 0.5, top + 3.5, width - 1, height - 7);
  }

  axis({ top, height }) {
    const step = roundUp(((this.to - this.from) / this.width) * 100);
    for (let tick = Math.ceil(this.from / step); tick * step <= this.to; tick++) {
      const x = Math.round(this.x(tick * step));
      this.fill("grid", x, 1, top + 6, this.height);
      this.text("dim", formatTime(tick * step, step), x + 5, top + height / 2);
    }
  }

  // Short bars go last, so that a long neighbour does not hide them.
  bars({ top, height, lane }) {
    const visible = lane.bars.filter(([start, end]) => end >= this.from && start <= this.to);
    for (const [start, end, label, tone] of visible.sort((a, b) => b[1] - b[0] - (a[1] - a[0]))) {
      const [left, width] = this.extent(start, end);
      if (width <= 4) {
        this.fill(tone, left, width, top + 4, height - 7);
        continue;
      }
      this.fill(`${tone}-soft`, left, width, top + 4, height - 7);
      this.fill(tone, left, 2, top + 4, height - 7);
      const room = Math.min(left + width, this.width) - Math.max(left, 0) - 12;
      const fits = (text) => this.pen.measureText(text).width <= room;
      const text = room > 12 && [label, label.split(/ \(|: /)[0], label.split(/,? /)[0]].find(fits);
      if (text) this.text("ink", text, Math.max(left, 0) + 8, top + height / 2 + 1);
    }
  }

  curves({ top, height, lanes }) {
    const isHeat = lanes[0].group === "Temperature";
    const inView = lanes.map(({ points }) => points.slice(Math.max(pointAt(points, this.from), 0), pointAt(points, this.to) + 2));
    const peak = inView.flat().reduce((peak, [, value]) => Math.max(peak, value), 0);
    const [low, high] = isHeat ? [20, Math.max(100, Math.ceil(peak / 10) * 10)] : [0, roundUp(peak || 1)];
    const [bottom, y] = [top + height - 5, (value) => top + height - 5 - ((value - low) / (high - low)) * (height - 13)];
    lanes.forEach((lane, index) => this.curve(inView[index], lane.colour, y, bottom, isHeat));
    if (isHeat) {
      const limit = this.run.facts.thermalLimit;
      for (let x = 52; x < this.width - 90; x += 7) this.fill("dim", x, 3, Math.round(y(limit)), 1);
      this.text("dim", `limit ${limit} °C`, this.width - 84, y(limit) + 1);
    }
    this.text("dim", `${high} ${lanes[0].unit}`, 5, top + 10);
  }

  // A temperature moves smoothly between samples. Everything else holds its value.
  curve(points, name, y, bottom, isSmooth) {
    const [{ pen }, path] = [this, new Path2D()];
    const x = (time) => clamp(this.x(time), -1e5, 1e5);
    points.forEach(([time, value], index) => {
      if (index > 0 && !isSmooth) path.lineTo(x(time), y(points[index - 1][1]));
      path.lineTo(x(time), y(value));
    });
    if (points.length === 0) return;
    const right = Math.max(x(this.end), x(points.at(-1)[0]));
    path.lineTo(right, y(points.at(-1)[1]));
    Object.assign(pen, { strokeStyle: colour(name), fillStyle: colour(name), lineWidth: 1.4, lineJoin: "round" });
    pen.stroke(path);
    path.lineTo(right, bottom);
    path.lineTo(x(points[0][0]), bottom);
    pen.globalAlpha = 0.12;
    pen.fill(path);
    pen.globalAlpha = 1;
  }
}

