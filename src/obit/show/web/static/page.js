// Fetches parts that the server has rendered and escaped, and lays them over the page.
// What is being looked at is kept after the address's "#", so reloading and Back keep their place.

import { LogPane } from "./log.js";
import { show } from "./morph.js";
import { Refusal, ask, borrowToken, hasToken, keepToken, onToken } from "./server.js";

const $ = (selector) => document.querySelector(selector);
const narrow = matchMedia("(max-width: 860px)");
const NO_PAGE = { task: null, start: null, end: null, at: null }; // of the log

let view = new URLSearchParams();
let round = 0; // a reply to an earlier round is dropped
let timer, toastTimer, typing;
let settling = null; // while a filter's list is awaited, so that keys wait for it too
const log = new LogPane($("#job"), {
  view: () => view,
  go: (changes, place) => go({ ...NO_PAGE, ...changes }, true, place),
  toast,
});

const rows = () => [...document.querySelectorAll("[data-job]")];
const chosenRow = () => rows().find((row) => row.dataset.job === view.get("job"));

function markChosen() {
  const chosen = chosenRow();
  for (const row of rows()) {
    row.setAttribute("aria-current", row === chosen);
    row.tabIndex = -1;
    row.hash = changed({ job: row.dataset.job });
  }
  const entry = chosen ?? rows()[0];
  if (entry) entry.tabIndex = 0;
  // The keys act on the chosen job, so no other may seem to have them.
  if (chosen && $("#jobs").contains(document.activeElement) && document.activeElement.dataset.job)
    chosen.focus({ preventScroll: true });
  document.body.classList.toggle("chosen", view.has("job"));
}

function showJob(html) {
  const inside = $("#job").contains(document.activeElement);
  log.update((frozen) => show($("#job"), html, frozen));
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

async function refresh(reveal) {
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
    if (reveal === true) chosenRow()?.scrollIntoView({ block: "nearest" });
    await loadJob();
    show($("#summary"), await ask("/parts/summary"));
    show($("#pool"), await ask("/parts/pool"));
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
  $("#wrong").hidden = !hasToken();
  $("main").hidden = $("#summary").hidden = $("#pool").hidden = locked;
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

// The view as it would be with these changes. A null or an empty value takes a name away.
function changed(changes) {
  if ("job" in changes && changes.job !== view.get("job")) changes = { file: null, ...NO_PAGE, ...changes };
  const next = new URLSearchParams(view);
  for (const [name, value] of Object.entries(changes))
    value === null || value === "" ? next.delete(name) : next.set(name, value);
  return next;
}

function set(changes, replace) {
  view = changed(changes);
  history[replace ? "replaceState" : "pushState"](null, "", `#${view}`);
}

function go(changes, replace = false, place = "bottom") {
  const job = view.get("job");
  set(changes, replace);
  if (!("limit" in changes) || job !== view.get("job")) log.expect(place);
  if ("filter" in changes || "limit" in changes) return refresh("filter" in changes);
  markChosen();
  return loadJob().catch(tell);
}

function filter(text, replace, job = null) {
  clearTimeout(typing);
  typing = null;
  $("#filter").value = text;
  return go({ filter: text.trim(), limit: null, job }, replace);
}

// The first letters of a filter make a step in the history, so Back leads to the whole list.
const applyTyped = () => filter($("#filter").value, view.has("filter"));

// The chosen job stays chosen. A task gives way to its array, which the whole list has instead.
const clearFilter = () => filter("", false, view.get("job")?.split(".")[0] ?? null);

function leaveFilter(change) {
  $("#filter").blur();
  const focusList = () => document.activeElement === document.body && move(0);
  const mine = (settling = Promise.resolve(change).then(focusList));
  mine.finally(() => settling === mine && (settling = null));
}

async function arrive() {
  view = new URLSearchParams(location.hash.slice(1));
  const given = view.get("token");
  set({ token: null }, true);
  if (given !== null) keepToken(given);
  else await borrowToken();
  $("#filter").value = view.get("filter") ?? "";
  log.expect(view.has("at") ? "marked" : view.has("start") ? "top" : "bottom");
  refresh(true);
}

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
  const other = row && row.dataset.job !== view.get("job");
  if (other && (!narrow.matches || view.has("job"))) go({ job: row.dataset.job }, true);
  row?.focus();
}

function back() {
  const row = chosenRow();
  const inside = $("#job").contains(document.activeElement);
  if (narrow.matches && view.has("job")) go({ job: null });
  else if (!inside && $("#filter").value) clearFilter();
  (row ?? rows()[0])?.focus();
}

document.addEventListener("click", (event) => {
  const target = event.target.closest("a[data-job], [data-filter], button");
  if (!target || target.ariaDisabled === "true") return;
  const data = target.dataset;
  const elsewhere = event.ctrlKey || event.metaKey || event.shiftKey; // in a new tab or window
  if (elsewhere && target.closest("a")) return;
  // By a double click's second half, another button has taken the place of the one that was meant.
  if (event.detail > 1 && (data.act || target.closest("#confirm"))) return event.preventDefault();
  if (target.closest("a")) event.preventDefault();
  if (data.job) {
    const again = data.job === view.get("job");
    if (!again) go({ job: data.job });
    else if (!event.detail) enterJob(); // by Enter, not by the mouse
  } else if (data.act) act({ ...data });
  else if (data.tab) go({ tab: data.tab }, true);
  else if (data.limit) go({ limit: data.limit }, true);
  else if ("filter" in data) filter(data.filter);
  else if (data.turn) log.turn(data.turn);
  else if (data.find) log.search(data.find === "back");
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
  "/": () => {
    if ($("#find") && $("#job").contains(document.activeElement)) return $("#find").select();
    if (narrow.matches && view.has("job")) back();
    $("#filter").select();
  },
  "?": () => $("#keys").showModal(),
  Escape: back,
};
const LIST_KEYS = {
  ArrowDown: KEYS.j,
  ArrowUp: KEYS.k,
  Home: () => move(-Infinity),
  End: () => move(Infinity),
};
const toList = () => leaveFilter(typing && applyTyped());
const FILTER_KEYS = { ArrowDown: toList, Enter: toList, Escape: () => leaveFilter(clearFilter()) };
const FIND_KEYS = {
  Enter: ({ shiftKey }) => log.search(!shiftKey),
  Escape: () => (log.forgetSearch(), enterJob()),
};
const CONFIRM_KEYS = { y: () => $("#confirm").close("yes"), n: () => $("#confirm").close("") };

function meaning({ key, target }) {
  if ($("#confirm").open) return CONFIRM_KEYS[key];
  if ($("#keys").open || $("main").hidden || target.id === "file") return null;
  if (target.id === "filter") return FILTER_KEYS[key];
  if (target.id === "find") return FIND_KEYS[key];
  if (key in LIST_KEYS) return $("#job").contains(target) ? null : LIST_KEYS[key];
  // Until the chosen job's part has come, the buttons are still another job's.
  const current = document.getElementById(`heading-${view.get("job")}`);
  const button = current && $(`#job [data-key="${CSS.escape(key)}"]`);
  return button ? () => button.click() : KEYS[key];
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (settling && event.key !== "/" && event.target.tagName !== "INPUT") {
    const later = () => meaning({ key: event.key, target: document.activeElement })?.(event);
    return void settling.then(later);
  }
  const action = meaning(event);
  if (!action) return;
  event.preventDefault();
  action(event);
});

document.addEventListener("change", ({ target }) => {
  if (target.id === "file") log.choose(target.value);
});

$("#filter").addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(applyTyped, 120);
});

$("#locked").addEventListener("submit", (event) => {
  event.preventDefault();
  keepToken($("#locked input").value.split("token=").pop());
  event.target.reset();
  refresh(true);
});

document.addEventListener("visibilitychange", () => document.hidden || refresh());
onToken(() => $("#locked").hidden || refresh(true));
addEventListener("hashchange", arrive);
arrive();
