// What the page calls things.

import { h } from "./dom.js";
import { KINDS } from "./kinds.js"; // Written by the service, from its list of job kinds.

export const kindName = (kind) => KINDS[kind]?.title ?? kind;

const LABELS = {
  sigma: "Noise level σ",
  sigmas: "Noise levels σ",
  n: "Draws n",
  n0: "Selection draws n0",
  alpha: "Error rate α",
  "select.count": "Inputs to take",
  "select.start": "First input",
  "select.random": "Take them at random",
  "select.seed": "Seed of that choice",
  "select.independent_repeats": "Equal inputs are separate observations",
  model_sha256: "Model's SHA-256",
  "select.step": "Step between inputs",
  r_x: "Search for R_x",
};
export const label = (name) => LABELS[name] ?? name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");

export const count = (number) => number.toLocaleString("en");
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export function duration(seconds) {
  const [unit, size] = [["days", 86400], ["h", 3600], ["min", 60]].find(([, size]) => seconds >= 1.5 * size) ?? ["s", 1];
  return `${Math.max(1, Math.round(seconds / size))} ${unit}`;
}

export function size(bytes) {
  const power = Math.min(Math.floor(Math.log10(bytes || 1) / 3), 3);
  return `${Number((bytes / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB"][power]}`;
}

export const when = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
export const status = (name) => h("span", { class: `status ${name}` }, name);

/** A job's files and main settings in a line. `names` has each upload's name by its id. */
export function summary({ request }, names) {
  const name = (id) => names.get(id) ?? id;
  const models = [request.model, ...(request.models ?? []), request.generator, request.architecture].filter(Boolean);
  const sigma = request.sigmas?.join(", ") ?? request.sigma;
  return [
    request.name,
    [...new Set(models.map(name))].join(", "),
    sigma && `σ = ${sigma}`,
    request.dry_run && "dry run",
    request.dataset && name(request.dataset),
  ].filter(Boolean).join(" · ");
}
