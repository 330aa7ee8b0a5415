// Fetches parts that the server has rendered and escaped, and lays them over the page.
// What is being looked at is kept after the address's "#", so reloading and Back keep their place.

const $ = (selector) => document.querySelector(selector);
const trust = { createHTML: (html) => html };
const parts = window.trustedTypes?.createPolicy("parts", trust) ?? trust;
const narrow = matchMedia("(max-width: 860px)");

let view = new URLSearchParams();
let round = 0; // a reply to an earlier round is dropped
let timer, toastTimer, typing;
let logPlace = "bottom"; // where to scroll to when the next log comes

class Refusal extends Error {
  constructor(status, words) {
    super(words);
    this.status = status;
  }
}

async function ask(path, method = "GET") {
  // sessionStorage belongs to one port, where a cookie would be sent to all of them.
  const headers = { Authorization: `Bearer ${sessionStorage.getItem("token")}` };
  let response, text;
  try {
    response = await fetch(path, { method, headers });
    text = await response.text();
  } catch {
    throw new Refusal(0, "obit web is not answering; the jobs are not affected");
  }
  if (!response.ok) throw new Refusal(response.status, text);
  return text;
}

// Changes only what differs, which keeps the focus, the scrolling and any selected text.
function morph(old, fresh) {
  const named = new Map([...old.children].filter((e) => e.id).map((e) => [e.id, e]));
  const wanted = new Set([...fresh.children].map((e) => e.id));
  for (const [id, element] of named) if (!wanted.has(id)) element.remove();
  let place = old.firstChild;
  for (const node of [...fresh.childNodes]) {
    const alike = place?.nodeName === node.nodeName && !place.id ? place : null;
    const kept = node.id ? named.get(node.id) : alike;
    if (kept && kept === place) place = place.nextSibling;
    else old.insertBefore(kept ?? node, place);
    if (!kept || kept.isEqualNode(node)) continue;
    if (kept.nodeType !== Node.ELEMENT_NODE) {
      kept.nodeValue = node.nodeValue;
      continue;
    }
    for (const { name } of [...kept.attributes])
      if (!node.hasAttribute(name) && name !== "open") kept.removeAttribute(name);
    for (const { name, value } of node.attributes)
      if (kept.getAttribute(name) !== value) kept.setAttribute(name, value);
    morph(kept, node);
  }
  while (place) {
    const next = place.nextSibling;
    place.remove();
    place = next;
  }
}

function show(part, html, frozen) {
  const template = document.createElement("template");
  template.innerHTML = parts.createHTML(html);
  if (frozen) template.content.getElementById(frozen.id)?.replaceWith(frozen.cloneNode(true));
  const focused = document.activeElement;
  morph(part, template.content);
  if (focused.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

const rows = () => [...document.querySelectorAll("[data-job]")];
const chosenRow = () => rows().find((row) => row.dataset.job === view.get("job"));

function markChosen() {
  const chosen = chosenRow();
  for (const row of rows()) {
    row.setAttribute("aria-current", row === chosen);
    row.tabIndex = -1;
  }
  const entry = chosen ?? rows()[0];
  if (entry) entry.tabIndex = 0;
  document.body.classList.toggle("chosen", view.has("job"));
}

function showJob(html) {
  const log = $("#log");
  if (log && !logPlace) {
    // A reader who has scrolled up, or is selecting text, keeps their place.
    const selecting = !getSelection().isCollapsed && log.contains(getSelection().anchorNode);
    if (selecting || log.scrollHeight - log.scrollTop - log.clientHeight > 8)
      return show($("#job"), html, log);
  }
  const inside = $("#job").contains(document.activeElement);
  show($("#job"), html);
  $("#log")?.scrollTo(0, logPlace === "top" ? 0 : $("#log").scrollHeight);
  logPlace = null;
  const lost = document.activeElement === document.body;
  if (lost && (inside || narrow.matches)) enterJob();
}

const enterJob = () => $("#job [tabindex]")?.focus({ preventScroll: true });

async function loadJob() {
  if (!view.has("job")) return $("#job").replaceChildren();
  const asked = String(view);
  try {
    const html = await ask(`/parts/job?${asked}`);
    if (asked === String(view)) showJob(html);
  } catch (error) {
    if (error.status !== 400) throw error;
    if (asked !== String(view)) return;
    toast(error.message);
    go({ job: null }, true);
  }
}

async function refresh() {
  const mine = ++round;
  const began = performance.now();
  clearTimeout(timer);
  try {
    const html = await ask(`/parts/jobs?${view}`);
    if (mine !== round) return;
    show($("#jobs"), html);
    tell(null);
    if (!view.has("job") && !narrow.matches && rows().length) set({ job: rows()[0].dataset.job }, true);
    markChosen();
    await loadJob();
    show($("#summary"), await ask("/parts/summary"));
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    tell(error);
    if (error.status === 401) return;
  }
  const pause = Math.min(Math.max(1000, 4 * (performance.now() - began)), 30000);
  if (mine === round && !document.hidden) timer = setTimeout(refresh, pause);
}

function tell(error) {
  const locked = error?.status === 401;
  $("#locked").hidden = !locked;
  $("main").hidden = $("#summary").hidden = locked;
  $("#trouble").hidden = !error || locked;
  $("#start-daemon").hidden = error?.status !== 503;
  if (error && $("#trouble span").textContent !== error.message) $("#trouble span").textContent = error.message;
  if (locked) $("#locked input").focus();
}

function toast(words) {
  $("#toast").textContent = words;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("#toast").textContent = ""), 4000);
}

function set(changes, replace) {
  if ("job" in changes) changes = { file: null, end: null, ...changes };
  for (const [name, value] of Object.entries(changes)) value ? view.set(name, value) : view.delete(name);
  history[replace ? "replaceState" : "pushState"](null, "", `#${view}`);
}

function go(changes, replace = false, place = "bottom") {
  set(changes, replace);
  logPlace = place;
  if ("filter" in changes || "limit" in changes) return refresh();
  markChosen();
  loadJob().catch(tell);
}

function filter(text, replace) {
  clearTimeout(typing);
  $("#filter").value = text;
  go({ filter: text.trim(), limit: null, job: null }, replace);
}

function arrive() {
  view = new URLSearchParams(location.hash.slice(1));
  if (view.has("token")) keepToken(view.get("token"));
  set({ token: null }, true);
  $("#filter").value = view.get("filter") ?? "";
  logPlace = "bottom";
  refresh();
}

const keepToken = (text) => sessionStorage.setItem("token", text.replace(/[^\w-]/g, ""));

async function act({ act: path, question, warning, label, done }) {
  if (warning) {
    $("#question").textContent = question;
    $("#warning").textContent = warning;
    $("#confirm .danger span").textContent = label;
    $("#confirm").returnValue = "";
    $("#confirm").showModal();
    await new Promise((closed) => $("#confirm").addEventListener("close", closed, { once: true }));
    if (!$("#confirm").returnValue) return;
  }
  toast(await ask(path, "POST").then(() => done, (error) => error.message));
  refresh();
}

function move(step) {
  const all = rows();
  const focused = all.indexOf(document.activeElement);
  const from = focused < 0 ? all.indexOf(chosenRow()) : focused;
  const row = all[Math.min(Math.max(from + step, 0), all.length - 1)];
  if (row && (!narrow.matches || view.has("job"))) go({ job: row.dataset.job }, true);
  row?.focus();
}

function back() {
  const row = chosenRow();
  const inside = $("#job").contains(document.activeElement);
  if (narrow.matches && view.has("job")) go({ job: null });
  else if (!inside && $("#filter").value) filter("");
  (row ?? rows()[0])?.focus();
}

document.addEventListener("click", (event) => {
  const target = event.target.closest("a[data-job], button");
  if (!target || target.ariaDisabled === "true") return;
  const data = target.dataset;
  if (data.job) {
    event.preventDefault();
    const again = data.job === view.get("job");
    if (!again) go({ job: data.job });
    else if (!event.detail) enterJob(); // by Enter, not by the mouse
  } else if (data.act) act({ ...data });
  else if (data.tab) go({ tab: data.tab }, true);
  else if (data.limit) go({ limit: data.limit }, true);
  else if ("filter" in data) filter(data.filter);
  else if ("end" in data) go({ end: data.end }, true, "top" in data ? "top" : "bottom");
  else if (target.id === "back") back();
  else if (target.id === "show-keys") $("#keys").showModal();
  else if (target.id === "start-daemon") ask("/daemon", "POST").then(refresh, tell);
});

const KEYS = {
  j: () => move(1),
  k: () => move(-1),
  1: () => go({ tab: "why" }, true),
  2: () => go({ tab: "tree" }, true),
  3: () => go({ tab: "log" }, true),
  "/": () => (narrow.matches && view.has("job") && back(), $("#filter").select()),
  "?": () => $("#keys").showModal(),
  Escape: back,
};
const LIST_KEYS = {
  ArrowDown: KEYS.j,
  ArrowUp: KEYS.k,
  Home: () => move(-Infinity),
  End: () => move(Infinity),
};
const FILTER_KEYS = { ArrowDown: () => move(0), Enter: () => move(0), Escape: () => (filter(""), move(0)) };
const CONFIRM_KEYS = { y: () => $("#confirm").close("yes"), n: () => $("#confirm").close("") };

function meaning({ key, target }) {
  if ($("#confirm").open) return CONFIRM_KEYS[key];
  if ($("#keys").open || $("main").hidden || target.id === "file") return null;
  if (target.id === "filter") return FILTER_KEYS[key];
  if (key in LIST_KEYS) return $("#job").contains(target) ? null : LIST_KEYS[key];
  // Until the chosen job's part has come, the buttons are still another job's.
  const current = document.getElementById(`heading-${view.get("job")}`);
  const button = current && $(`#job [data-key="${CSS.escape(key)}"]`);
  return button ? () => button.click() : KEYS[key];
}

document.addEventListener("keydown", (event) => {
  const action = !(event.ctrlKey || event.metaKey || event.altKey) && meaning(event);
  if (!action) return;
  event.preventDefault();
  action();
});

document.addEventListener("change", ({ target }) => {
  if (target.id === "file") go({ file: target.value, end: null }, true);
});

$("#filter").addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(() => filter($("#filter").value, true), 120);
});

$("#locked").addEventListener("submit", (event) => {
  event.preventDefault();
  keepToken($("#locked input").value.split("token=").pop());
  event.target.reset();
  refresh();
});

document.addEventListener("visibilitychange", () => document.hidden || refresh());
addEventListener("hashchange", arrive);
arrive();
