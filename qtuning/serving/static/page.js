// Labels and outputs are users' text, so they enter the page only as text nodes.
"use strict";

const POLL_MS = 3000;
const PATIENCE_MS = 20000;
const REFUSED = "That token was refused.";
const DEGRADED = { unavailable: "cannot reach its store", damaged: "has found damage in its store" };
const METRICS = { micro_f1: "micro-F1", token_f1: "token F1", rouge_l: "ROUGE-L" };
const REFUSALS = {
  413: "This text is too long to send. Shorten it.",
  429: "The server is busy with other requests. Try again in a moment.",
  503: "The server cannot answer this now. Try again in a moment. If it stays so, the server's log says why.",
};

const part = (id) => document.getElementById(id);
let tasks = new Map();
let releases = {};
let takesFeedback = false;
let chosen = history.state?.chosen ?? null; // It stays as it is when its task goes, until the person picks another.
let gone = ""; // Why the chosen task does not answer.
let token = "";
let turn = 0; // An answer to an earlier question is dropped.
let busy = false;
let problem = null;

class Unreachable extends Error {}
class TimedOut extends Error {}
class NeedsToken extends Error {}
class NotFound extends Error {}

async function ask(path, body, bearer = token) {
  const headers = { "Content-Type": "application/json", ...(bearer && { Authorization: `Bearer ${bearer}` }) };
  const stop = new AbortController();
  const timer = setTimeout(() => stop.abort(), PATIENCE_MS);
  const request = { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal: stop.signal };
  const response = await fetch(path, request).catch(() => null);
  const reply = await response?.json().catch(() => null);
  clearTimeout(timer);
  if (stop.signal.aborted) throw new TimedOut(`Timed out: the server did not answer in ${PATIENCE_MS / 1000} seconds.`);
  if (!response) throw new Unreachable("The server cannot be reached. It may have stopped.");
  if (response.status === 401) {
    if (bearer === token) askForToken();
    throw new NeedsToken(REFUSED);
  }
  if (response.ok && reply) return reply;
  if (response.status === 503 && path === "v1/feedback") throw new Error("The server cannot store it now. Send it again in a moment.");
  const message = REFUSALS[response.status] ?? reply?.detail ?? `The server answered ${response.status}.`;
  throw response.status === 404 ? new NotFound(message) : new Error(message);
}

function askForToken() {
  if (!part("entrance").hidden) return;
  part("wanted").textContent = token ? "The server no longer accepts your token. Enter its new one." : "This server wants a token.";
  token = part("token").value = "";
  part("entrance").hidden = false;
  part("token").focus();
  clear();
}

function leaveEntrance() {
  if (part("entrance").hidden) return;
  const hadFocus = part("entrance").contains(document.activeElement);
  part("entrance").hidden = true;
  showProblem(null);
  if (hadFocus) part("text").focus();
}

function element(name, ...children) {
  const made = document.createElement(name);
  made.append(...children);
  return made;
}

// A line may break after the marks that join a name's words.
const breakable = (name) => name.split(/(?<=[_./])/).flatMap((word) => [word, element("wbr")]);
// The offsets count code points, as Python's do, and not the UTF-16 units of a JavaScript string.
function marked(text, entities) {
  const characters = [...text];
  const between = (start, end) => characters.slice(start, end).join("");
  const pieces = entities.flatMap(({ start, end, label }, place) => [
    between(entities[place - 1]?.end ?? 0, start),
    element("mark", element("span", between(start, end)), element("small", ...breakable(label))),
  ]);
  return [...pieces, between(entities.at(-1)?.end ?? 0)];
}

const percent = (share) => `${(100 * share).toFixed(1)}%`;

function showProblem(error) {
  problem = error;
  part("problem").textContent = error?.message ?? "";
}

function clear() {
  for (const id of ["unsure", "cut", "verdict", "spans", "probabilities", "output"]) part(id).replaceChildren();
  part("fix").hidden = true;
  showProblem(null);
  turn += 1;
  busy = false;
  describe();
}

function about(task) {
  const released = Object.hasOwn(releases, task.name) ? `, and released alone at revision ${releases[task.name]}` : "";
  const metric = `${METRICS[task.metric] ?? task.metric.replaceAll("_", " ")} ${task.estimated ? "by cross-validation" : "on test examples"}`;
  const score = task.score === null ? "It has no labelled test examples, and so no score." : `Its ${metric} is ${task.score.toFixed(3)}.`;
  const facts = `Learned at revision ${task.revision}${released}. ${score}`;
  if (task.threshold === null) return facts;
  return `${facts} A text can get several labels or none: each label applies if its own probability is ${percent(task.threshold)} or more.`;
}

function describe() {
  const task = tasks.get(chosen);
  part("second").hidden = !task?.paired;
  part("about").textContent = task ? about(task) : "";
  part("gone").textContent = gone && `The task ${chosen} is gone. ${gone} Choose another.`;
  part("predict").disabled = !task || !part("entrance").hidden;
  part("predict").ariaDisabled = busy || part("predict").disabled; // A disabled button would lose the focus.
  part("busy").textContent = busy ? "Waiting for the server…" : "";
}

function news(before, now) {
  if (!before) return `The task ${now.name} answers again, from the version learned at revision ${now.revision}.`;
  const change = now.revision < before.revision ? "went back to an earlier version" : "has a newer version";
  return `The task ${now.name} ${change}, learned at revision ${now.revision}. Its answers may differ, so ask again.`;
}

async function whyGone(name) {
  const error = await ask(`v1/tasks/${encodeURIComponent(name)}`).catch((error) => error);
  return error instanceof NotFound ? error.message : "It no longer answers.";
}

async function listTasks() {
  const reply = await ask("v1/tasks");
  const listed = reply.tasks;
  const before = tasks.get(chosen);
  part("revision").textContent = `Revision ${reply.revision} ·`;
  releases = reply.releases;
  takesFeedback = reply.feedback;
  if (!part("task").length || JSON.stringify(listed) !== JSON.stringify([...tasks.values()])) {
    tasks = new Map(listed.map((task) => [task.name, task]));
    chosen ??= listed[0]?.name ?? null;
    const options = listed.map(({ name }) => new Option(name, name, false, name === chosen));
    if (!tasks.has(chosen)) options.unshift(Object.assign(new Option("Choose a task", "", false, true), { disabled: true }));
    part("task").replaceChildren(...options);
    history.replaceState({ chosen }, "");
  }
  const [name, now] = [chosen, tasks.get(chosen)];
  if (now?.revision !== before?.revision) {
    part("news").textContent = now && (before || gone) ? news(before, now) : "";
    gone = "";
    clear();
  }
  part("question").hidden = chosen === null;
  leaveEntrance();
  describe();
  if (name !== null && !now && !gone) {
    const why = await whyGone(name);
    if (name === chosen && !tasks.has(name)) gone = why;
    describe();
  }
}

async function predict() {
  const task = tasks.get(chosen);
  const item = { task: chosen, text: part("text").value, ...(task.paired && { text_pair: part("pair").value }) };
  if (!item.text.trim()) throw new Error("Type a text first.");
  if (task.paired && !item.text_pair.trim()) throw new Error("Type the second text too.");
  const mine = turn;
  busy = true;
  part("news").textContent = "";
  describe();
  const { results: [result], cut } = await ask("v1/predict", { items: [item] }).catch(async (error) => {
    if (error instanceof NotFound) await listTasks().catch(() => {});
    throw error;
  });
  if (mine !== turn) return;
  showAnswer(item, result, cut);
  offerCorrection(task, item, result);
}

function showProbability(name, value, isChosen) {
  const bar = Object.assign(element("progress"), { value });
  const row = element("tr", element("th", ...breakable(name)), element("td", bar), element("td", percent(value)));
  row.classList.toggle("chosen", isChosen);
  part("probabilities").append(row);
}

function showAnswer(item, result, cut) {
  part("answer").classList.toggle("unsure", Boolean(result.unsure));
  if (result.unsure) {
    part("unsure").textContent =
      "Unsure: this text is unlike the task's examples, or the answer is too doubtful for the task's precision target. The figures only compare the labels with each other, and none may fit.";
  }
  if (cut) part("cut").textContent = "The text was cut at the task's length limit, and the rest was not read.";
  part("output").textContent = result.output === "" ? "(an empty output)" : result.output;
  for (const [label, value] of Object.entries(result.probabilities ?? {}).sort((a, b) => b[1] - a[1])) {
    showProbability(label, value, (result.labels ?? [result.label]).includes(label));
  }
  if (result.entities) {
    part("spans").replaceChildren(...marked(item.text, result.entities));
    for (const { label, text, probability } of result.entities) showProbability(`${label}: ${text}`, probability, false);
    if (!result.entities.length) part("verdict").textContent = "No entity was found.";
  }
  if (result.labels) part("verdict").textContent = result.labels.join(", ") || "No label applies.";
}

async function enter() {
  const typed = part("token").value.trim();
  if (!/^[ -~]+$/.test(typed)) throw new Error(`${REFUSED} It holds a character that no token has, such as a curly quote.`);
  await ask("v1/tasks", undefined, typed);
  token = typed;
  await listTasks();
}

async function follow() {
  const notes = [];
  try {
    const { store, stopped } = await ask("healthz");
    if (problem instanceof Unreachable) showProblem(null);
    if (store !== "ok") notes.push(`Degraded: the server ${DEGRADED[store]}, so its tasks may be out of date.`);
    if (stopped?.length) notes.push(`Degraded: an erasure has stopped ${stopped.join(", ")}.`);
    await listTasks();
    if (!tasks.size) notes.push("No task answers at this revision.");
  } catch (error) {
    if (!(error instanceof NeedsToken) && error.message !== problem?.message) notes.push(error.message);
  }
  part("health").textContent = notes.join(" ");
  setTimeout(follow, POLL_MS);
}

for (const [form, work] of [["entrance", enter], ["question", predict]]) {
  part(form).addEventListener("submit", async (event) => {
    event.preventDefault();
    if (busy) return;
    clear();
    const mine = turn;
    await work().catch((error) => mine === turn && showProblem(error));
    if (mine === turn) busy = false;
    describe();
  });
}
part("task").addEventListener("change", () => {
  chosen = part("task").value;
  history.replaceState({ chosen }, "");
  gone = part("news").textContent = "";
  clear();
});
for (const id of ["text", "pair"]) part(id).addEventListener("input", clear);
follow();
