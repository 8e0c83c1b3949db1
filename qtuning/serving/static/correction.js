// The form that corrects an answer. It uses the functions of page.js, which is loaded first.
"use strict";

let asked = null; // The item whose answer is shown.
let readCorrection = null; // Returns the field that the form adds to that item.

const codePoints = (text) => [...text].length;
const labelList = (task, selected) => element("select", ...task.labels.map((label) => new Option(label, label, false, label === selected)));

function tell(words, failed = false) {
  part("sent").textContent = words;
  part("sent").classList.toggle("failed", failed);
}

function button(words, onclick) {
  return Object.assign(element("button", words), { type: "button", className: "plain", onclick });
}

function oneLabel(task, result) {
  const list = labelList(task, result.label);
  part("fields").replaceChildren(element("label", "The right label ", list));
  return () => ({ label: list.value });
}

function severalLabels(task, result) {
  const boxes = task.labels.map((label) =>
    Object.assign(element("input"), { type: "checkbox", value: label, checked: result.labels.includes(label) }),
  );
  const lines = boxes.map((box) => element("label", box, ...breakable(box.value)));
  part("fields").replaceChildren(element("fieldset", element("legend", "The labels that apply"), ...lines));
  return () => ({ labels: boxes.filter((box) => box.checked).map((box) => box.value) });
}

function target(_task, result) {
  const field = Object.assign(element("textarea"), { rows: 3, value: result.output });
  part("fields").replaceChildren(element("label", "The right output ", field));
  return () => ({ target: field.value });
}

function entities(task, result) {
  let spans = result.entities.map(({ start, end, label }) => ({ start, end, label }));
  const [preview, list, label] = [element("p"), element("ul"), labelList(task)];
  const remove = (span) => () => {
    show(spans.filter((other) => other !== span));
    label.focus();
  };

  function show(changed) {
    spans = changed.sort((a, b) => a.start - b.start);
    preview.replaceChildren(...marked(asked.text, spans));
    const words = (span) => [...asked.text].slice(span.start, span.end).join("");
    list.replaceChildren(...spans.map((span) => element("li", `${span.label}: ${words(span)} `, button("Remove", remove(span)))));
    tell("");
  }

  function mark() {
    const { value, selectionStart, selectionEnd } = part("text");
    const selected = value.slice(selectionStart, selectionEnd);
    if (!selected.trim()) return tell("Select the entity's words in the text above first.", true);
    const start = codePoints(value.slice(0, selectionEnd - selected.trimStart().length));
    const span = { start, end: start + codePoints(selected.trim()), label: label.value };
    show([...spans.filter((other) => other.end <= span.start || other.start >= span.end), span]);
  }

  const hint = element("small", "To add or change an entity, select its words in the text above, and choose its label.");
  preview.className = "marked";
  part("fields").replaceChildren(preview, list, hint, element("label", "Label ", label), button("Mark the selection", mark));
  show(spans);
  return () => ({ entities: spans });
}

const EDITORS = { classification: oneLabel, multilabel: severalLabels, entities, generation: target };

function offerCorrection(task, item, result) {
  if (!takesFeedback || !EDITORS[task.kind]) return;
  asked = item;
  readCorrection = EDITORS[task.kind](task, result);
  tell("");
  part("fix").hidden = false;
}

part("correction").addEventListener("input", () => tell(""));
part("correction").addEventListener("submit", async (event) => {
  event.preventDefault();
  const mine = turn;
  tell("Sending…");
  try {
    await ask("v1/feedback", { items: [{ ...asked, ...readCorrection() }] });
    if (mine === turn) tell("Saved. The answer changes only when a new version has learned from it.");
  } catch (error) {
    const words = `Your correction was not saved. ${error.message}`;
    if (mine === turn) tell(words, true);
    else showProblem(new Error(words)); // The form has gone with the answer.
  }
});
