// Calls to the API. Paths are relative, so the page also works below a proxy's prefix.

import { dialog, h, pause } from "./dom.js";

const KEY = "smoothcert key";
let asking = null;

export class Problem extends Error {
  constructor(status, text) {
    let body = {};
    try {
      body = JSON.parse(text);
    } catch {
      // A proxy's own error page.
    }
    super(body?.detail ?? (status ? `The service answered ${status}.` : "The service cannot be reached."));
    this.status = status;
    this.fields = body?.errors ?? (body?.field ? [{ field: body.field, message: body.detail }] : []);
  }

  /** Whether the service is only away for now. */
  get passing() {
    return [0, 502, 503, 504].includes(this.status);
  }
}

export const hasKey = () => sessionStorage.getItem(KEY) !== null;
export const forgetKey = () => sessionStorage.removeItem(KEY);
const authorization = () => (hasKey() ? { Authorization: `Bearer ${sessionStorage.getItem(KEY)}` } : {});

/** Calls that are refused together share one question. */
export function askForKey() {
  const input = h("input", { id: "key", type: "password", required: true, pattern: "\\s*[!-~]+\\s*", autocomplete: "off" });
  asking ??= dialog("API key", (close) =>
    h("form", { onsubmit: (event) => (event.preventDefault(), close(input.value.trim())) },
      hasKey() && h("p", { class: "error" }, "That key is unknown or revoked."),
      h("div", { class: "field" },
        h("label", { for: "key" }, "Key"),
        input,
        h("small", {}, "An operator makes one with ", h("code", {}, "smoothcert keys add NAME"), ". Only this tab keeps it.")),
      h("div", { class: "actions" }, h("button", { class: "primary" }, "Continue"))),
  ).then((key) => {
    asking = null;
    if (key === null) throw new Error("This service needs an API key.");
    sessionStorage.setItem(KEY, key);
    document.getElementById("forget").hidden = false;
  });
  return asking;
}

export async function send(path, { method = "GET", json, headers, signal } = {}) {
  for (;;) {
    const key = sessionStorage.getItem(KEY);
    const options = { method, signal, body: json && JSON.stringify(json), headers: { ...authorization(), ...headers } };
    const response = await fetch(path, options).catch((error) => {
      throw signal?.aborted ? error : new Problem(0, "");
    });
    if (response.ok) return response;
    if (response.status !== 401) throw new Problem(response.status, await response.text());
    if (key === sessionStorage.getItem(KEY)) await askForKey();
  }
}

export const call = async (path, options) => (await send(path, options)).json();
export const at = (collection, id, rest = "") => `v1/${collection}/${encodeURIComponent(id)}${rest}`;
export const query = (options) =>
  new URLSearchParams(Object.entries(options).flatMap(([name, value]) => [value].flat().map((one) => [name, one])));

/** The newest items of a collection, and whether there are more. */
export async function list(collection, most, signal) {
  const items = [];
  let cursor = "";
  do {
    const page = await call(`v1/${collection}?limit=${Math.min(most - items.length, 1000)}${cursor}`, { signal });
    items.push(...page.items);
    cursor = page.next && `&cursor=${encodeURIComponent(page.next)}`;
  } while (cursor && items.length < most);
  return { items, more: Boolean(cursor) };
}

/** Run `work` until it succeeds, waiting while the service is away. */
export async function patiently(work, signal) {
  for (;;) {
    try {
      return await work();
    } catch (error) {
      if (!error.passing) throw error;
      await pause(2000, signal);
    }
  }
}

/** The job after each change until it ends. EventSource cannot send a key, so the stream is read here. */
export async function* follow(id, signal) {
  for (;;) {
    const response = await patiently(() => send(at("jobs", id, "/events"), { signal }), signal);
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let text = "";
    for (let piece; !(piece = await reader.read().catch(() => ({ done: true }))).done; ) {
      const lines = (text + piece.value).split("\n");
      text = lines.pop();
      const newest = lines.findLast((line) => line.startsWith("data:"));
      if (!newest) continue;
      const job = JSON.parse(newest.slice("data:".length));
      yield job;
      if (ended(job)) return;
    }
    await pause(1000, signal);
    const job = await patiently(() => call(at("jobs", id), { signal }), signal);
    yield job;
    if (ended(job)) return;
  }
}

export const ended = (job) => !["queued", "running"].includes(job.status);

/** Send a file as the body. fetch reports no progress for that. */
export function upload(path, file, progress, signal) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open("POST", path);
    const headers = { ...authorization(), "Content-Type": "application/octet-stream" };
    for (const [name, value] of Object.entries(headers)) request.setRequestHeader(name, value);
    request.upload.onprogress = (event) => progress(event.loaded / event.total);
    request.onloadend = () => {
      if (request.status === 201) resolve(JSON.parse(request.responseText));
      else reject(signal.aborted ? signal.reason : new Problem(request.status, request.responseText));
    };
    signal.addEventListener("abort", () => request.abort());
    request.send(file);
  });
}

/** A link cannot carry the key, so the file is fetched first. */
export async function save(name, path, options) {
  const href = URL.createObjectURL(await (await send(path, options)).blob());
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

let described;

/** The OpenAPI document, from which the forms are made. */
export async function openApi() {
  return (described ??= await call("openapi.json"));
}
