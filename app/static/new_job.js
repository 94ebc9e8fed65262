// The form that starts a job of any kind.

import { at, call, list, openApi } from "./api.js";
import { action, h, put } from "./dom.js";
import { Field, bare, laidOut, showFaults, values } from "./fields.js";
import { allUploads, uploadDialog } from "./files.js";
import { KINDS } from "./kinds.js";
import { kindName, summary } from "./words.js";

const ROLES = {
  model: "classifier",
  second_model: "classifier",
  generator: "generator",
  denoiser: "denoiser",
  dataset: "dataset",
  validation: "dataset",
};

/** Confirming makes several uploads of one name, which only their options tell apart. */
function nameAndReading({ name, options }) {
  const { name: _, role, precision, ...stated } = options;
  const words = Object.entries({ ...stated, precision: precision === "float32" ? null : precision })
    .filter(([, value]) => value != null)
    .map(([option, value]) => `${option}=${value}`);
  return words.length ? `${name} (${words.join(", ")})` : name;
}

function uploadField(kind, name, schema, api, uploads, { required, preselect }) {
  const role = kind === "train" && name === "model" ? undefined : ROLES[name];
  const collection = role === "dataset" ? "datasets" : "models";
  const fits = (item) => item.status !== "invalid" && (!role || (item.info?.role ?? item.options.role ?? role) === role);
  const option = (item) => h("option", { value: item.id }, nameAndReading(item));
  const items = uploads[collection].filter(fits);
  const control = h("select", {}, h("option", { value: "" }, required ? "Choose…" : "None"), items.map(option));
  if (preselect && items.length) control.value = items[0].id;
  const add = async () => {
    const item = await uploadDialog(collection, collection === "models" ? role : undefined);
    if (!item) return;
    control.append(option(item));
    control.value = item.id;
  };
  const beside = h("button", { type: "button", "aria-label": `Upload the ${name.replace("_", " ")}`, onclick: action(add) }, "Upload");
  return new Field(name, schema, api, { required, control, beside });
}

function jobField(kind, schema, api, jobs, names) {
  const fits = (job) => (kind === "predict" ? ["certify", "gate"].includes(job.kind) : job.kind === "certify" && job.request.stopping === "fixed");
  const citable = jobs.filter((job) => job.status === "succeeded" && !job.request.dry_run && fits(job));
  const options = citable.map((job) => h("option", { value: job.id }, summary(job, names)));
  return new Field("job", schema, api, { control: h("select", {}, h("option", { value: "" }, "None"), options) });
}

/** `#/new/KIND`; with `?like=JOB`, filled in from that job, but for its seed; with `?job=JOB`, citing it. */
export async function newJobView(main, signal, kind = "certify", query) {
  const [like, cited] = [query.get("like"), query.get("job")];
  const [api, uploads, jobs, earlier] = await Promise.all([
    openApi(), allUploads(signal), list("jobs", 200, signal), like && call(at("jobs", like), { signal }),
  ]);
  signal.throwIfAborted();
  const requests = api.paths["/v1/jobs"].post.requestBody.content["application/json"].schema.discriminator.mapping;
  if (!Object.hasOwn(requests, kind)) throw new Error(`There is no job kind ${kind}.`);
  const request = bare({ $ref: requests[kind] }, api);
  const first = KINDS[kind].firstFields.length ? KINDS[kind].firstFields : request.required;

  const fields = Object.entries(request.properties).flatMap(([name, property]) => {
    const [schema, required] = [bare(property, api), request.required?.includes(name)];
    if (name === "kind" || name === "dry_run") return [];
    if (name === "job") return Object.assign(jobField(kind, schema, api, jobs.items, uploads.names), { value: cited });
    if (name === "models") return new Field(name, schema, api, { help: "One model's id for each σ, in the same order. Files lists the ids." });
    if (schema.properties) return Object.entries(schema.properties).map(([part, inner]) => new Field(`${name}.${part}`, bare(inner, api), api));
    if (!ROLES[name]) return new Field(name, schema, api, { required });
    const preselect = !earlier && !(cited && name === "model") && (required || (first.includes(name) && name !== "generator"));
    return uploadField(kind, name, schema, api, uploads, { required, preselect });
  });
  for (const field of earlier ? fields : []) {
    if (field.name !== "seed") field.value = field.name.split(".").reduce((value, part) => value?.[part], earlier.request);
  }

  const general = h("p", { class: "error", role: "alert" });
  const attempts = new Map();
  async function start(event) {
    showFaults(fields, general);
    const json = { kind, ...values(fields), dry_run: event.submitter?.value === "check" };
    // The same request has the same key, so pressing again after a lost answer cannot double the job.
    const text = JSON.stringify(json);
    if (!attempts.has(text)) attempts.set(text, crypto.getRandomValues(new Uint32Array(4)).join("-"));
    const job = await call("v1/jobs", { method: "POST", json, headers: { "Idempotency-Key": attempts.get(text) } });
    location.hash = `#/jobs/${job.id}`;
  }

  put(main,
    h("h1", {}, "New job"),
    h("div", { class: "split" },
      h("nav", { class: "kinds", "aria-label": "Job kinds" }, Object.keys(requests).map((one) =>
        h("a", { href: `#/new/${one}`, "aria-current": one === kind && "page" }, h("b", {}, kindName(one)), h("span", {}, KINDS[one].purpose)))),
      h("form", { class: "card", onsubmit: action(start, (error) => showFaults(fields, general, error)) },
        h("h2", {}, kindName(kind)),
        h("p", { class: "muted" }, request.description),
        laidOut(fields, first),
        general,
        h("div", { class: "actions" },
          h("button", { class: "primary" }, "Start"),
          h("button", { value: "check" }, "Check and estimate the time")))));
}
