// One figure over the last minute.

import { figure, partly } from "./page.js";
import { HISTORY_MS } from "./state.js";

const GAP_MS = 8000;
const AXIS_WIDTH = 44;
const short = new Intl.NumberFormat("en", { notation: "compact" });

function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 4, 6, 8, 10].find((step) => step * unit >= value) * unit;
}

// `field` names the figure in each point of the history. The line has a gap where that is unknown.
export function drawChart(section, history, field, colour, format = figure) {
  const canvas = section.querySelector("canvas");
  const now = history.at(-1).at;
  const points = history.map(({ at, [field]: { value, isWhole } }) => [at, isWhole || value ? value : null]);
  section.querySelector("output").value = partly(history.at(-1)[field], format);
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  const style = getComputedStyle(canvas);
  const pen = canvas.getContext("2d");
  const top = roundUp(Math.max(10, ...points.map(([, value]) => value)));
  const x = (at) => width - ((now - at) / HISTORY_MS) * (width - AXIS_WIDTH);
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
    if (at - before > GAP_MS || was === null || value === null) return;
    line.moveTo(x(before), y(was));
    line.lineTo(x(at), y(value));
    area.moveTo(x(before), y(0));
    area.lineTo(x(before), y(was));
    area.lineTo(x(at), y(value));
    area.lineTo(x(at), y(0));
  });
  pen.strokeStyle = pen.fillStyle = style.getPropertyValue(colour);
  pen.lineWidth = 2;
  pen.lineCap = "round";
  pen.stroke(line);
  pen.globalAlpha = 0.15;
  pen.fill(area);
}
