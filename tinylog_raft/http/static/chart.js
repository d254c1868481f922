// One figure over the last minute.

import { figure } from "./page.js";

const SPAN_MS = 60_000;
const GAP_MS = 8000;
const AXIS_WIDTH = 44;
const short = new Intl.NumberFormat("en", { notation: "compact" });

function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 4, 6, 8, 10].find((step) => step * unit >= value) * unit;
}

export class Chart {
  points = [];

  constructor(section, colour) {
    this.canvas = section.querySelector("canvas");
    this.output = section.querySelector("output");
    this.colour = colour;
  }

  add(now, value) {
    this.points = [...this.points.filter(([at]) => now - at <= SPAN_MS), [now, value]];
    this.output.value = figure(value);
    this.draw(now);
  }

  draw(now) {
    const { canvas, points } = this;
    const [width, height] = [canvas.clientWidth, canvas.clientHeight];
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    const style = getComputedStyle(canvas);
    const pen = canvas.getContext("2d");
    const top = roundUp(Math.max(10, ...points.map(([, value]) => value)));
    const x = (at) => width - ((now - at) / SPAN_MS) * (width - AXIS_WIDTH);
    const y = (value) => height - 18 - (value / top) * (height - 26);
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "11px system-ui, sans-serif";
    pen.fillStyle = style.getPropertyValue("--line");
    for (const level of [0, top / 2, top]) pen.fillRect(AXIS_WIDTH, y(level), width, 1);
    pen.fillStyle = style.getPropertyValue("--quiet");
    pen.fillText("a minute ago", AXIS_WIDTH, height - 3);
    pen.textAlign = "right";
    pen.fillText("now", width, height - 3);
    for (const level of [0, top / 2, top]) pen.fillText(short.format(level), AXIS_WIDTH - 8, y(level) + 4);

    const [line, area] = [new Path2D(), new Path2D()];
    points.slice(1).forEach(([at, value], index) => {
      const [before, was] = points[index];
      if (at - before > GAP_MS) return;
      line.moveTo(x(before), y(was));
      line.lineTo(x(at), y(value));
      area.moveTo(x(before), y(0));
      area.lineTo(x(before), y(was));
      area.lineTo(x(at), y(value));
      area.lineTo(x(at), y(0));
    });
    pen.strokeStyle = pen.fillStyle = style.getPropertyValue(this.colour);
    pen.lineWidth = 2;
    pen.lineCap = "round";
    pen.stroke(line);
    pen.globalAlpha = 0.15;
    pen.fill(area);
  }
}
