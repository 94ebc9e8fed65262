// A report inside the page, with buttons that save its figures and tables.

import { save, send } from "./api.js";
import { action, h } from "./dom.js";

const FORMS = { svg: "SVG", pdf: "PDF", csv: "CSV", md: "Markdown", tex: "LaTeX" };

/** A button that saves one of the report's files. `request` is the body of POST /v1/report. */
export function saveButton(request, file, text, attributes) {
  const work = () => save(file, "v1/report", { method: "POST", json: { ...request, file } });
  return h("button", { ...attributes, onclick: action(work) }, text);
}

export const waiting = () => h("p", { class: "waiting", role: "status" }, "Drawing the report…");

/** The service wrote this HTML, with every name escaped, and the page's policy would run no script in it. */
export async function reportElement(request, signal) {
  const text = await (await send("v1/report", { method: "POST", json: request, signal })).text();
  const report = new DOMParser().parseFromString(text, "text/html").querySelector(".report");
  for (const block of report.querySelectorAll("[data-forms]")) {
    const { name, forms } = block.dataset;
    const buttons = forms.split(" ").map((form) =>
      saveButton(request, `${name}.${form}`, FORMS[form], { class: "quiet", "aria-label": `Save ${name} as ${FORMS[form]}` }));
    block.querySelector("header").append(h("div", { class: "exports" }, buttons));
  }
  return report;
}
