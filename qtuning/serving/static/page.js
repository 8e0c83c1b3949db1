// Labels and outputs are users' text, so they enter the page only as text nodes.
"use strict";

const part = (id) => document.getElementById(id);
let tasks = new Map();
let turn = 0; // An answer to an earlier question is dropped.

async function ask(path, body) {
  const token = part("token").value.trim();
  const headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) };
  const response = await fetch(path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body) });
  part("entrance").hidden = response.status !== 401;
  const reply = await response.json().catch(() => ({ detail: `The server answered ${response.status}.` }));
  if (!response.ok) throw new Error(reply.detail);
  part("revision").textContent = `Revision ${reply.revision} ·`;
  return reply;
}

function element(name, ...children) {
  const made = document.createElement(name);
  made.append(...children);
  return made;
}

function clear() {
  for (const id of ["problem", "unsure", "verdict", "probabilities", "output"]) part(id).replaceChildren();
  turn += 1;
}

function describe() {
  const task = tasks.get(part("task").value);
  part("second").hidden = !task?.paired;
  part("about").textContent = task ? `${task.metric} ${task.score.toFixed(3)}, learned at revision ${task.revision}` : "";
}

async function listTasks() {
  const listed = (await ask("v1/tasks")).tasks;
  const chosen = part("task").value;
  if (JSON.stringify(listed) !== JSON.stringify([...tasks.values()])) {
    tasks = new Map(listed.map((task) => [task.name, task]));
    part("task").replaceChildren(...listed.map(({ name }) => new Option(name, name, false, name === chosen)));
  }
  part("question").hidden = !tasks.size;
  describe();
  if (!tasks.size) throw new Error("No task answers at this revision.");
}

async function predict() {
  const task = tasks.get(part("task").value);
  const item = { task: task.name, text: part("text").value, ...(task.paired && { text_pair: part("pair").value }) };
  const mine = turn;
  const [result] = (await ask("v1/predict", { items: [item] })).results;
  if (mine !== turn) return;
  if (result.unsure) part("unsure").textContent = "Unsure: this text is unlike the rows that the task learned from.";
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

function attempt(work) {
  return work().catch((error) => (part("problem").textContent = error.message));
}

for (const [form, work] of [["entrance", listTasks], ["question", () => predict().finally(listTasks)]]) {
  part(form).addEventListener("submit", (event) => {
    event.preventDefault();
    clear();
    attempt(work);
  });
}
part("task").addEventListener("change", () => {
  clear();
  describe();
});
attempt(listTasks);
