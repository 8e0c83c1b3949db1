// Labels and outputs are users' text, so they enter the page only as text nodes.
"use strict";

const POLL_MS = 3000;
const PATIENCE_MS = 20000;
const REFUSED = "That token was refused.";
const DEGRADED = { unavailable: "cannot reach its store", damaged: "has found damage in its store" };

const part = (id) => document.getElementById(id);
let tasks = new Map();
let chosen = null; // It stays as it is when its task goes, until the person picks another.
let token = "";
let turn = 0; // An answer to an earlier question is dropped.
let busy = false;

async function ask(path, body) {
  const headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) };
  const stop = new AbortController();
  const timer = setTimeout(() => stop.abort(), PATIENCE_MS);
  const request = { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal: stop.signal };
  const response = await fetch(path, request).catch(() => null);
  const reply = await response?.json().catch(() => null);
  clearTimeout(timer);
  if (stop.signal.aborted) throw new Error(`Timed out: the server did not answer in ${PATIENCE_MS / 1000} seconds.`);
  if (!response) throw new Error("The server cannot be reached. It may have stopped.");
  if (path.startsWith("v1/")) part("entrance").hidden = response.status !== 401;
  if (response.status === 401) throw new Error(token ? REFUSED : "This server wants a token.");
  if (response.status === 429) throw new Error("The server is busy. Try again in a moment.");
  if (!response.ok || !reply) throw new Error(reply?.detail ?? `The server answered ${response.status}.`);
  return reply;
}

function element(name, ...children) {
  const made = document.createElement(name);
  made.append(...children);
  return made;
}

function clear() {
  for (const id of ["problem", "unsure", "cut", "verdict", "probabilities", "output"]) part(id).replaceChildren();
  turn += 1;
  busy = false;
  describe();
}

function describe() {
  const task = tasks.get(chosen);
  const gone = chosen !== null && !task;
  part("second").hidden = !task?.paired;
  part("about").textContent = task ? `${task.metric} ${task.score.toFixed(3)}, learned at revision ${task.revision}` : "";
  part("gone").textContent = gone ? `The task ${chosen} is gone: it no longer answers. Choose another.` : "";
  part("predict").disabled = busy || !task;
  part("busy").textContent = busy ? "Waiting for the server…" : "";
}

async function listTasks() {
  const { revision, tasks: listed } = await ask("v1/tasks");
  part("revision").textContent = `Revision ${revision} ·`;
  if (JSON.stringify(listed) !== JSON.stringify([...tasks.values()])) {
    const before = tasks.get(chosen)?.revision;
    tasks = new Map(listed.map((task) => [task.name, task]));
    chosen ??= listed[0].name;
    const options = listed.map(({ name }) => new Option(name, name, false, name === chosen));
    if (!tasks.has(chosen)) options.unshift(Object.assign(new Option("Choose a task", "", false, true), { disabled: true }));
    part("task").replaceChildren(...options);
    if (tasks.get(chosen)?.revision !== before) clear();
  }
  part("question").hidden = chosen === null;
  describe();
}

async function predict() {
  const task = tasks.get(chosen);
  const item = { task: chosen, text: part("text").value, ...(task.paired && { text_pair: part("pair").value }) };
  if (!item.text.trim()) throw new Error("Type a text first.");
  if (task.paired && !item.text_pair.trim()) throw new Error("Type the second text too.");
  const mine = turn;
  busy = true;
  describe();
  const { results: [result], cut } = await ask("v1/predict", { items: [item] }).catch(async (error) => {
    if (!error.message.startsWith("Timed out")) await listTasks().catch(() => {});
    throw error;
  });
  if (mine !== turn) return;
  if (result.unsure) part("unsure").textContent = "Unsure: this text is unlike the rows that the task learned from.";
  if (cut) part("cut").textContent = "The text was cut at the task's length limit, and the rest was not read.";
  part("output").textContent = result.output === "" ? "(an empty output)" : result.output;
  for (const [label, value] of Object.entries(result.probabilities ?? {}).sort((a, b) => b[1] - a[1])) {
    const bar = Object.assign(element("progress"), { value });
    const share = `${(100 * value).toFixed(1)}%`;
    const row = element("tr", element("th", label), element("td", bar), element("td", share));
    row.classList.toggle("chosen", (result.labels ?? [result.label]).includes(label));
    part("probabilities").append(row);
  }
  if (result.labels) part("verdict").textContent = result.labels.join(", ") || "No label applies.";
}

async function enter() {
  const typed = part("token").value.trim();
  if (!/^[ -~]+$/.test(typed)) throw new Error(`${REFUSED} It holds a character that no token has, such as a curly quote.`);
  token = typed;
  await listTasks();
}

async function follow() {
  let news = "";
  try {
    const { store } = await ask("healthz");
    if (store !== "ok") news = `Degraded: the server ${DEGRADED[store]}, so its tasks may be out of date.`;
    if (part("entrance").hidden) await listTasks();
    if (part("entrance").hidden && chosen === null) news ||= "No task answers at this revision.";
  } catch (error) {
    if (part("entrance").hidden) news = error.message;
  }
  part("health").textContent = news;
  setTimeout(follow, POLL_MS);
}

for (const [form, work] of [["entrance", enter], ["question", predict]]) {
  part(form).addEventListener("submit", async (event) => {
    event.preventDefault();
    clear();
    const mine = turn;
    await work().catch((error) => mine === turn && (part("problem").textContent = error.message));
    if (mine === turn) busy = false;
    describe();
  });
}
part("task").addEventListener("change", () => {
  chosen = part("task").value;
  clear();
});
for (const id of ["text", "pair"]) part(id).addEventListener("input", clear);
follow();
