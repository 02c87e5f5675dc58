// Everything from the results reaches the page as a text node, never as markup.
"use strict";

const PAGE_ROWS = 200;
const PAGE_CAUSES = 6;
const FAILING = new Set(["failed", "error", "crashed"]);
const GATING = new Set(["off-cpu", "broken", "stale"]);
const IDLE = "pass*";
const STEPS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const columns = data.columns.filter((column) => column.ran);
const everyColumn = [...columns.keys()];
const verdicts = data.verdicts.flatMap(([verdict, count]) => Array(count).fill(verdict));
const disputed = new Set(data.disputed);
const view = { cause: null, rows: [], columns: [], drawn: 0, buttons: [], current: null };

const cellAt = (row, column) => data.cells[data.grid[row * columns.length + column]];
const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

function factList(facts) {
  const known = facts.filter(([, text]) => text);
  const pair = ([label, text]) => [make("dt", {}, label), make("dd", {}, text)];
  return make("dl", {}, ...known.flatMap(pair));
}

// The top of the page

function drawSummary() {
  for (const list of ["reasons", "notes"]) {
    const items = data[list].slice(0, 20);
    if (data[list].length > 20) items.push(`and ${data[list].length - 20} more in matrix.json`);
    byId(list).append(...items.map((text) => make("li", {}, text)));
  }
  for (const column of data.columns) {
    const status = make("span", { className: "quiet" }, column.status);
    const tally = column.ran ? column.tally.split(/(?<=, )/).map((t) => make("span", {}, t)) : [];
    const lines = [[column.reason], tally, [column.share]].map((parts) => make("p", {}, ...parts));
    const card = make("div", { className: `mode ${column.status}` });
    card.append(make("h3", {}, `${column.name} `, status), ...lines);
    byId("modes").append(card);
  }
  const words = new Set(data.cells.map((cell) => cell.word));
  const legend = data.legend.filter(([word]) => words.has(word));
  const hints = [...legend.map((pair) => pair.join(": ")), "arrow keys move, Enter opens a cell"];
  byId("legend").textContent = hints.join(" · ");
}

function causeCard(cause, button) {
  const title = make("h3", {}, cause.place && make("code", {}, `${cause.place} `), cause.title);
  return make(
    "article",
    { className: "cause" },
    make("div", { className: "heading" }, title, button),
    cause.source && make("pre", {}, cause.source),
    factList(cause.facts),
  );
}

function drawCauses(section, position) {
  const cards = make("div", { className: "causes" });
  const more = make("button", {}, "Show more causes");
  const drawNext = (number) => {
    for (const cause of section.causes.slice(cards.children.length).slice(0, number)) {
      const onclick = () => {
        resetFilters(cause);
        byId("tests").focus();
      };
      cards.append(causeCard(cause, make("button", { onclick }, "Show tests")));
    }
    more.parentElement.hidden = cards.children.length === section.causes.length;
  };
  more.onclick = () => drawNext(PAGE_ROWS);
  const summary = make("summary", {}, make("h2", {}, section.heading));
  const properties = { open: position === 0, className: section.listed ? "listed" : "" };
  byId("causes").append(make("details", properties, summary, cards, make("p", {}, more)));
  drawNext(PAGE_CAUSES);
}

// Filters

function drawFilters() {
  const choices = [...data.verdicts.filter(([, n]) => n), ["all", data.ids.length]];
  for (const [position, [value, n]] of choices.entries()) {
    const radio = make("input", { type: "radio", name: "verdict", value, checked: !position });
    byId("verdicts").append(make("label", {}, radio, `${value} ${n.toLocaleString("en")}`));
  }
  columns.forEach((column, index) => byId("mode").add(new Option(column.name, index)));
  for (const outcome of [...new Set(data.cells.map((cell) => cell.outcome))].sort()) {
    byId("outcome").add(new Option(outcome));
  }
  if (data.cells.some((cell) => cell.word === IDLE)) {
    byId("outcome").add(new Option("passed without the device", IDLE));
  }
  if (disputed.size) byId("outcome").add(new Option("fake and cuda disagree", "disputed"));
  byId("filters").oninput = applyFilters;
  byId("clear").onclick = () => {
    resetFilters(null);
    byId("tests").focus();
  };
}

function resetFilters(cause) {
  view.cause = cause;
  document.querySelector("[name=verdict][value=all]").checked = true;
  for (const id of ["mode", "outcome", "text"]) byId(id).value = "";
  applyFilters();
}

function searchText(cell) {
  const findings = (cell.findings ?? []).flatMap((f) => [f.place, f.title, ...f.facts.flat()]);
  return (cell.search ??= [cell.message, cell.reason, ...findings].join("\n").toLowerCase());
}

function applyFilters() {
  const verdict = document.querySelector("[name=verdict]:checked").value;
  const [mode, outcome] = [byId("mode").value, byId("outcome").value];
  const text = byId("text").value.trim().toLowerCase();
  const chosen = mode ? [Number(mode)] : everyColumn;
  const some = (row, test) => chosen.some((column) => test(cellAt(row, column)));
  // Under a verdict such as off-cpu, choosing a mode asks for the tests that go wrong there.
  const wrongOnly = !outcome && verdict !== "all" && verdict !== "ok";
  const concerns = (cell) =>
    cell.outcome !== "absent" &&
    (!wrongOnly || FAILING.has(cell.outcome) || cell.outcome.startsWith("x") || cell.flaky);
  const hasOutcome = (cell) => cell.outcome === outcome || cell.word === outcome;
  const mentions = (cell) => searchText(cell).includes(text);

  const files = new Map();
  for (const row of view.cause?.rows ?? data.ids.keys()) {
    if (verdict !== "all" && verdicts[row] !== verdict) continue;
    if (mode && !some(row, concerns)) continue;
    if (outcome && !(outcome === "disputed" ? disputed.has(row) : some(row, hasOutcome))) continue;
    if (text && !data.ids[row].toLowerCase().includes(text) && !some(row, mentions)) continue;
    const [file] = splitId(row);
    if (!files.has(file)) files.set(file, []);
    files.get(file).push(row);
  }
  view.rows = [...files.values()].flat();
  const isBaseline = (c) => columns[c].mode === "cpu" && columns[c].label === columns[mode].label;
  view.columns = everyColumn.filter((c) => chosen.includes(c) || isBaseline(c));
  drawGrid();
}

// The grid

function splitId(row) {
  const id = data.ids[row];
  const end = id.indexOf("::");
  return end < 0 ? [id, id] : [id.slice(0, end), id.slice(end + 2)];
}

function drawGrid() {
  const heading = (...children) => make("th", { scope: "col" }, ...children);
  const modes = view.columns.map((c) =>
    heading(columns[c].mode, columns[c].label && make("small", {}, columns[c].label)),
  );
  const head = make("tr", {}, heading("Test"), heading("Verdict"), ...modes);
  byId("grid").replaceChildren(make("thead", {}, head));
  Object.assign(view, { drawn: 0, buttons: [], current: null });
  drawMoreRows();
}

function drawMoreRows() {
  const first = view.drawn;
  view.drawn = Math.min(view.rows.length, first + PAGE_ROWS);
  for (let index = first; index < view.drawn; index++) {
    const row = view.rows[index];
    const [file, name] = splitId(row);
    if (!index || splitId(view.rows[index - 1])[0] !== file) {
      const title = make("th", { scope: "rowgroup", colSpan: view.columns.length + 2 }, file);
      byId("grid").append(make("tbody", {}, make("tr", {}, title)));
    }
    const buttons = view.columns.map((column, across) => cellButton(row, column, index, across));
    view.buttons.push(buttons);
    const verdict = verdicts[row] + (disputed.has(row) ? ", fake ≠ cuda" : "");
    byId("grid").lastChild.append(
      make(
        "tr",
        {},
        make("th", { scope: "row" }, name),
        make("td", { className: GATING.has(verdicts[row]) ? "gating" : "" }, verdict),
        ...buttons.map((button) => make("td", {}, button)),
      ),
    );
  }
  if (view.drawn > first) makeCurrent(view.buttons[first][0]);
  const total = view.rows.length;
  const cause = view.cause ? ` from ${view.cause.place || "one cause"}` : "";
  const part = view.drawn < total ? `; the first ${view.drawn.toLocaleString("en")} are shown` : "";
  byId("count").textContent =
    `${total.toLocaleString("en")} of ${count(data.ids.length, "test")}${cause}${part}`;
  byId("more").hidden = view.drawn === total;
  byId("clear").hidden = total === data.ids.length && !view.cause;
}

// The grid is one stop for the Tab key; arrow keys move within it.
function makeCurrent(button) {
  if (view.current) view.current.tabIndex = -1;
  view.current = button;
  button.tabIndex = 0;
}

function cellButton(row, column, down, across) {
  const cell = cellAt(row, column);
  const button = make("button", { tabIndex: -1 }, cell.word);
  button.dataset.word = cell.word;
  button.classList.toggle("failing", FAILING.has(cell.outcome));
  button.title = `${columns[column].name}: ${outcomeText(cell)}`;
  button.setAttribute("aria-label", button.title);
  button.onfocus = () => makeCurrent(button);
  button.onclick = () => openCell(row, column);
  button.onkeydown = (event) => {
    const step = STEPS[event.key];
    if (!step || event.altKey || event.metaKey) return;
    event.preventDefault();
    if (down + step[0] === view.drawn) drawMoreRows();
    view.buttons[down + step[0]]?.[across + step[1]]?.focus();
  };
  return button;
}

// One cell

function outcomeText(cell) {
  const meaning = data.legend.find(([word]) => word === cell.word)?.[1];
  const remarks = [meaning, cell.flaky && "flaky", cell.notRun && "not run"].filter(Boolean);
  return cell.outcome + (remarks.length ? ` (${remarks.join("; ")})` : "");
}

function sizeText(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  const unit = ["B", "KiB", "MiB", "GiB", "TiB"][power];
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${unit}`;
}

function shellWord(text) {
  return /^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", `'"'"'`)}'`;
}

function block(id, title, text) {
  if (!text) return null;
  const pre = make("pre", { id }, text);
  const copy = make("button", {}, "Copy");
  copy.setAttribute("aria-label", `Copy: ${title}`);
  copy.onclick = async () => {
    getSelection().selectAllChildren(pre); // enough for Ctrl-C where the clipboard is closed to us
    try {
      await navigator.clipboard.writeText(text);
      copy.textContent = "Copied";
    } catch {
      copy.textContent = "Selected";
    }
  };
  const heading = make("div", { className: "heading" }, make("h3", {}, title), copy);
  return make("section", {}, heading, pre);
}

function openCell(row, index) {
  const [id, column, cell] = [data.ids[row], columns[index], cellAt(row, index)];
  const facts = factList([
    ["mode", column.name + (column.versions && ` (${column.versions})`)],
    ["outcome", outcomeText(cell)],
    ["listed at", cell.listed],
    ["reason", cell.reason],
    ["message", !cell.findings && cell.message !== cell.reason && cell.message],
    ["used the device", "used" in cell && (cell.used ? "yes" : "no")],
    ["peak memory", "memory" in cell && sizeText(cell.memory)],
  ]);
  const rerun = column.rerun && cell.outcome !== "absent" && `${column.rerun} ${shellWord(id)}`;
  const parts = [
    facts,
    ...(cell.findings ?? []).map((finding) => causeCard(finding)),
    block("rerun", "Run it again", rerun),
    block("accept", `To accept it, add this line to ${column.xfails}`, cell.accept),
    block("traceback", cell.outcome === "skipped" ? "Details" : "Traceback", cell.detail),
  ];
  byId("cell-title").textContent = id;
  byId("cell-body").replaceChildren(...parts.filter(Boolean));
  byId("cell-body").className = cell.listed ? "listed" : "";
  byId("cell").showModal();
}

byId("more").onclick = () => {
  drawMoreRows();
  view.current.focus();
};
drawSummary();
data.sections.forEach(drawCauses);
drawFilters();
applyFilters();
