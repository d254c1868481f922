// The replicas that are being copied to other nodes.

import { byId, element, figure, fill, get } from "./page.js";

const SHOWN_MAX = 10;

function moveLine({ topic, partition, source, target, copied, total }) {
  const progress = `${figure(copied)} of ${figure(total)} copied`;
  return element("li", "", `${topic}-${partition} from ${source.join(", ")} to ${target.join(", ")}: ${progress}`);
}

// Reporting progress queries every node, so it is skipped while the cluster is settled.
export async function showMoves({ settled }) {
  const status = settled ? { moves: [] } : await get("v1/status").catch(() => null);
  if (!status) return;
  const { moves } = status;
  const lines = moves.slice(0, SHOWN_MAX).map(moveLine);
  if (moves.length > SHOWN_MAX) lines.push(element("li", "quiet", `and ${figure(moves.length - SHOWN_MAX)} more`));
  fill(byId("moves"), lines);
  byId("moving").hidden = !moves.length;
}
