// Shows a key, a value or a header so that different bytes never look the same.
//
// A field comes as the API gives it: null, a string if it is UTF-8, and otherwise {base64}.

import { element, size } from "./page.js";

// Control characters, and those that take no space or turn the text around.
const INVISIBLE = /([^\P{Cc}\t\n\r]|[^\P{Cf}\u200d])/u;
const HEX_SHOWN = 48;

const label = (text) => element("span", "label", text);
export const hex = (bytes) => Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join(" ");

export function bytesOf(field) {
  if (field === null || typeof field === "string") return new TextEncoder().encode(field ?? "");
  const characters = atob(field.base64);
  return new Uint8Array(characters.length).map((_, at) => characters.charCodeAt(at));
}

// A small number is valid UTF-8 too, but has a zero byte.
export const isText = (field) => typeof field === "string" && !field.includes("\0") && field.trim() !== "";

export function visible(text) {
  const shown = element("span");
  text.split(INVISIBLE).forEach((part, at) => {
    shown.append(at % 2 ? label(`U+${part.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`) : part);
  });
  return shown;
}

function asInteger(bytes) {
  const view = new DataView(bytes.buffer);
  if (bytes.length === 4) return [" ", label("int32"), ` ${view.getInt32(0)}`];
  return bytes.length === 8 ? [" ", label("int64"), ` ${view.getBigInt64(0)}`] : [];
}

// `wholeSize` is given if the field may be only the beginning of what is stored.
export function inline(field, wholeSize = null) {
  if (field === null || field === "") return label(field === null ? "null" : "empty");
  const bytes = bytesOf(field);
  const shown = isText(field) || wholeSize === null ? bytes : bytes.subarray(0, HEX_SHOWN);
  const content = isText(field) ? [visible(field)] : [label("hex"), ` ${hex(shown)}`, ...asInteger(bytes)];
  return element("span", "", ...content, ...(shown.length < wholeSize ? ["… ", label(size(wholeSize))] : []));
}
