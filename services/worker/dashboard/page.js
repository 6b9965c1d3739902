// Whatever comes from the server goes in through textContent, and so stays text.
const SOURCES = {
  cached: "From the prefix cache",
  reused: "Reused from stored KV",
  recomputed: "Recomputed, to repair the rest or for the question",
  fresh: "Fresh",
};
const REASONS = {
  first_sighting: "New text. If it comes again in other places, it becomes a memory",
  keeps_its_place: "Text that has not stood in three places yet, and so may be an instruction",
  instruction: "Text that reads like an order, a tool or an example",
  not_a_memory: "The question, the latest turns, the template, or text too short to be a memory",
  chunk_missing: "A memory that had no KV yet. It is encoded for its next use",
  chunk_damaged: "A memory whose stored KV was damaged",
  store_unavailable: "The store was out of reach",
  out_of_memory: "The device had no room for the memory's KV",
  below_break_even: "So few tokens are quicker to compute than to repair",
  slow_fetch: "Computing the memory was quicker than reading its KV from the store",
  mode: "Repair was off for this request",
};
const REFRESH_MS = 5000;

const byId = (id) => document.getElementById(id);
const count = (number) => number.toLocaleString("en");
const percent = (part, whole) => (whole > 0 ? `${Math.round((100 * part) / whole)}%` : "–");
let key = "";
let chosen = null; // A request. With none, the newest is shown.

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

async function get(path) {
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  const response = await fetch(`dashboard/${path}`, { headers });
  const body = await response.json();
  if (response.ok) return body;
  throw Object.assign(new Error(body.error.message), { status: response.status });
}

function showTotal(id, figure, about) {
  byId(id).textContent = figure;
  byId(`${id}-about`).textContent = about;
}

function showTotals(activity) {
  const { saved_seconds: saved, cached_tokens: cached, prompt_tokens: tokens, audits } = activity;
  if (saved === null) showTotal("saved", "–", "Known after one long prompt with nothing to reuse");
  else showTotal("saved", `${saved.toFixed(1)} s`, "Estimated, against computing every token");
  showTotal("hits", percent(cached, tokens), `${count(cached)} of ${count(tokens)} prompt tokens`);
  const { guarded_requests: guarded, requests } = activity;
  showTotal("guard", percent(guarded, requests), `${count(guarded)} of ${count(requests)} requests`);
  const kept = audits.same + audits.reworded;
  const about = `${audits.same} same, ${audits.reworded} reworded, ${audits.changed} changed`;
  showTotal("audits", percent(kept, kept + audits.changed), about);
}

function remarkOn({ guard, fallback }) {
  const steps = guard?.steps.map((step) => `guard: ${step.reason}`) ?? [];
  return [...new Set(steps), fallback?.reason].filter(Boolean).join(", ").replaceAll("_", " ");
}

function rowOf(request, shown) {
  const { plan, queue, fetch, compute, transfer } = request.report.stage_ms;
  const button = element("button", new Date(request.time).toLocaleTimeString("en-GB"));
  button.onclick = () => {
    chosen = request;
    refresh();
  };
  const cells = [
    count(request.prompt_tokens),
    percent(request.cached_tokens, request.prompt_tokens),
    `${count(Math.round(plan + queue + fetch + compute + transfer))} ms`,
    remarkOn(request.report),
  ];
  const row = element("tr", "");
  row.ariaCurrent = request.time === shown.time && request.prompt_id === shown.prompt_id;
  row.append(element("td", ""), ...cells.map((cell) => element("td", cell)));
  row.firstChild.append(button);
  return row;
}

function tokensBy(spans, field) {
  const sums = new Map();
  for (const span of spans) sums.set(span[field], (sums.get(span[field]) ?? 0) + span.tokens);
  sums.delete("");
  return [...sums];
}

async function showPrompt(request) {
  let spans = [];
  let absence = request ? "Prompts outside sessions are kept with --keep-prompts." : "No request yet.";
  try {
    if (request?.prompt_id) ({ spans } = await get(`prompts/${request.prompt_id}`));
  } catch (error) {
    absence = error.message;
  }
  const coloured = document.createDocumentFragment();
  for (const { text, source, reason } of spans) {
    const title = REASONS[reason] ?? SOURCES[source];
    coloured.append(Object.assign(element("span", text, source), { title }));
  }
  byId("prompt").replaceChildren(spans.length > 0 ? coloured : absence);
  const legend = tokensBy(spans, "source").map(([source, tokens]) =>
    Object.assign(element("span", `${count(tokens)} ${source}`, source), { title: SOURCES[source] }),
  );
  byId("legend").replaceChildren(...legend);
  const reasons = tokensBy(spans, "reason").map(([reason, tokens]) =>
    element("li", `${count(tokens)} fresh: ${REASONS[reason] ?? reason}.`),
  );
  for (const step of spans.length > 0 ? (request.report.guard?.steps ?? []) : []) {
    reasons.push(element("li", `The guard computed ${count(step.tokens)} tokens: ${step.reason}.`));
  }
  byId("reasons").replaceChildren(...reasons);
}

async function refresh() {
  try {
    const activity = await get("activity");
    const shown = chosen ?? activity.recent[0];
    showTotals(activity);
    byId("requests").replaceChildren(...activity.recent.map((request) => rowOf(request, shown)));
    await showPrompt(shown);
    byId("problem").textContent = "";
    byId("login").hidden = true;
    byId("main").hidden = false;
  } catch (error) {
    const needsKey = error.status === 401;
    byId("problem").textContent = needsKey && !key ? "" : error.message;
    if (!needsKey) return;
    byId("login").hidden = false;
    byId("main").hidden = true;
  }
}

byId("login").onsubmit = (event) => {
  event.preventDefault();
  key = byId("key").value.trim();
  chosen = null;
  refresh();
};
setInterval(() => document.hidden || byId("main").hidden || refresh(), REFRESH_MS);
refresh();
