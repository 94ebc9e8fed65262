// The first page: a way in, and the list of jobs.

import { call, ended, list, patiently } from "./api.js";
import { action, h, pause, put, redraw } from "./dom.js";
import { allUploads } from "./files.js";
import { kindName, status, summary, when } from "./words.js";

const PAGE = 50;

function row(job, names) {
  const { done, total } = job.progress;
  return h("li", {},
    h("a", { class: "what", href: `#/jobs/${job.id}`, "data-key": job.id },
      h("b", {}, kindName(job.kind)), h("span", {}, summary(job, names))),
    h("div", { class: "state" },
      !ended(job) && total > 0 && h("progress", { value: done, max: total, "aria-label": "Progress" }),
      h("time", { class: "muted", datetime: job.created_at }, when(job.created_at)),
      status(job.status)));
}

async function startDemo() {
  location.hash = `#/jobs/${(await call("v1/demo", { method: "POST" })).id}`;
}

export async function jobsView(main, signal) {
  const rows = h("ul", { class: "card rows" });
  const more = h("button", { onclick: action(() => ((most += PAGE), refresh())) }, "Show more");
  let [most, shown, names, busy] = [PAGE, "", new Map(), false];

  async function refresh() {
    const jobs = await list("jobs", most, signal);
    const ids = jobs.items.map((job) => job.id).join();
    if (ids !== shown) [shown, { names }] = [ids, await allUploads(signal)];
    redraw(rows, ids ? jobs.items.map((job) => row(job, names)) : h("li", { class: "muted" }, "None yet. The demo needs no files."));
    more.hidden = !jobs.more;
    busy = !jobs.items.every(ended);
  }

  await refresh();
  put(main,
    h("div", { class: "hero" },
      h("h1", {}, "How robust is your classifier, provably?"),
      h("p", {}, "Certify a radius for each input, see what holds it down, and find out how large it could ever be."),
      h("div", { class: "actions" },
        h("a", { class: "button primary", href: "#/new" }, "Certify a model"),
        h("button", { onclick: action(startDemo) }, "Run the demo"))),
    h("section", {}, h("h2", {}, "Jobs"), rows, h("div", { class: "actions" }, more)));
  return async () => {
    for (;;) {
      await pause(busy ? 1500 : 5000, signal);
      if (!document.hidden) await patiently(refresh, signal);
    }
  };
}
