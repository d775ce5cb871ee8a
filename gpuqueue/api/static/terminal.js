// As much of a terminal as logs need: colours, carriage returns, cursor moves and erasing. It touches no DOM.

export const MAX_LINES = 3000;
export const MAX_COLUMNS = 1000; // a longer line is wrapped

const CSI = String.raw`\x1b\[([0-?]{0,64})[ -/]{0,4}`;
const OSC = String.raw`\x1b\][^\x07\x1b\n]{0,2000}`;
const TOKEN = new RegExp(
  String.raw`([^\x00-\x1f\x7f]+)|${CSI}([@-~])|${OSC}(?:\x07|\x1b\\)|\x1b[ -/]{0,4}[0-~]|[^]`,
  "g",
);
const UNFINISHED = new RegExp(String.raw`(?:${CSI}|${OSC}\x1b?|\x1b[ -/]{0,4})$`);
const PLAIN = Object.freeze({});
const SWITCHES = {
  1: { bold: true },
  2: { dim: true },
  3: { italic: true },
  4: { underline: true },
  7: { inverse: true },
  22: { bold: false, dim: false },
  23: { italic: false },
  24: { underline: false },
  27: { inverse: false },
  39: { color: null },
  49: { background: null },
};

/** The first 16 colours. Like every colour here, each is its red, green and blue. */
export const PALETTE =
  "565e6c f47570 6fcf85 e3bd5c 72a9f7 cf92f0 5dcbd4 d8dce3 8a93a3 ff9b96 96e6a8 f5d98b 9ec5ff e3b6fb 8fe3ea ffffff"
    .split(" ")
    .map((hex) => hex.match(/../g).map((part) => parseInt(part, 16)));

/** One of xterm's 256 colours. */
function indexed(index = 0) {
  if (index < 16) return PALETTE[index];
  if (index > 231) return Array(3).fill(8 + 10 * (index - 232));
  const levels = [36, 6, 1].map((unit) => Math.floor((index - 16) / unit) % 6);
  return levels.map((level) => level && 55 + 40 * level);
}

function restyled(style, codes) {
  while (codes.length) {
    const code = codes.shift();
    const [tens, units] = [Math.floor(code / 10), code % 10];
    const layer = { 3: "color", 9: "color", 4: "background", 10: "background" }[tens];
    if (code === 0) style = PLAIN;
    else if (code in SWITCHES) style = { ...style, ...SWITCHES[code] };
    else if (layer && units < 8) style = { ...style, [layer]: indexed(units + (tens > 4 ? 8 : 0)) };
    else if (layer && units === 8) {
      style = {
        ...style,
        [layer]: codes.shift() === 5 ? indexed(codes.shift()) : [...codes.splice(0, 3), 0, 0, 0].slice(0, 3),
      };
    }
  }
  return style;
}

const blank = () => ({ text: "", styles: [], changed: true });

export class Terminal {
  lines = [blank()]; // each has its `text`, the style of each character, and a flag for whoever draws it
  dropped = false; // its first lines have scrolled out
  #row = 0;
  #column = 0;
  #style = PLAIN;
  #held = ""; // the start of an escape sequence whose end has not come

  write(text) {
    text = this.#held + text;
    this.#held = text.slice(-2100).match(UNFINISHED)?.[0] ?? "";
    for (const [token, printed, parameters, final] of text
      .slice(0, text.length - this.#held.length)
      .matchAll(TOKEN)) {
      if (printed) this.#print(printed);
      else if (final) this.#control(final, parameters);
      else if (token === "\n") this.#newLine();
      else if (token === "\r") this.#carriageReturn();
      else if (token === "\b") this.#column = Math.max(0, this.#column - 1);
      else if (token === "\t") this.#column += 8 - (this.#column % 8);
    }
  }

  /** It goes back to the start of a wrapped line, or each frame of a very wide bar would add lines. */
  #carriageReturn() {
    this.#column = 0;
    while (this.#row > 0 && this.lines[this.#row].isWrapped) this.#row--;
  }

  #newLine() {
    while (this.lines[this.#row + 1]?.isWrapped) this.#row++;
    this.#nextRow();
  }

  #nextRow() {
    this.#column = 0;
    if (++this.#row === this.lines.length) this.lines.push(blank());
    if (this.lines.length > MAX_LINES) {
      this.lines.shift();
      this.#row--;
      this.dropped = true;
    }
  }

  #print(text) {
    while (text) {
      if (this.#column >= MAX_COLUMNS) {
        this.#nextRow();
        this.lines[this.#row].isWrapped = true;
      }
      const piece = text.slice(0, MAX_COLUMNS - this.#column);
      this.#put(this.#column, piece, this.#style);
      this.#column += piece.length;
      text = text.slice(piece.length);
    }
  }

  #put(column, text, style) {
    const line = this.lines[this.#row];
    const [before, end] = [line.text.length, column + text.length];
    line.text = line.text.slice(0, column).padEnd(column) + text + line.text.slice(end);
    line.styles.length = line.text.length;
    line.styles.fill(PLAIN, before, column).fill(style, column, end);
    line.changed = true;
  }

  #control(final, parameters) {
    if (/[<-?]/.test(parameters)) return; // private modes, such as hiding the cursor
    const codes = parameters.replace("::", ":").split(/[;:]/).map(Number);
    const count = codes[0] || 1;
    if (final === "m") this.#style = restyled(this.#style, codes);
    if ("AF".includes(final)) this.#row = Math.max(0, this.#row - count);
    if ("BE".includes(final)) this.#row = Math.min(this.lines.length - 1, this.#row + count);
    if ("EF".includes(final)) this.#column = 0;
    if (final === "C") this.#column = Math.min(MAX_COLUMNS, this.#column + count);
    if (final === "D") this.#column = Math.max(0, this.#column - count);
    if (final === "G") this.#column = Math.min(MAX_COLUMNS, count - 1);
    if (final === "K") this.#erase(codes[0]);
    // Clearing the whole screen is ignored: a log's past is worth keeping.
    if (final === "J" && codes[0] === 0) {
      this.#erase(0);
      this.lines.length = this.#row + 1;
    }
  }

  #erase(mode) {
    const line = this.lines[this.#row];
    if (mode === 1) return this.#put(0, " ".repeat(Math.min(line.text.length, this.#column + 1)), PLAIN);
    line.text = line.text.slice(0, mode === 0 ? this.#column : 0);
    line.styles.length = line.text.length;
    line.changed = true;
  }
}
