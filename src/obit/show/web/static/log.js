// The log's pane: following, pausing, paging and searching.
// While its reader has scrolled up or is selecting, the whole page of the log stays as it is, with
// its path and its offsets. So Earlier and Later go on from the lines that are really shown.

import { Refusal, ask } from "./server.js";

const $ = (selector) => document.querySelector(selector);
const isAtBottom = (log) => log.scrollHeight - log.scrollTop - log.clientHeight <= 8;

export class LogPane {
  #expected = "bottom"; // where to scroll to when the next page comes
  #scrolledUp = false;
  #top = 0; // how far the log was scrolled when that was last noted
  #behind = false; // the log has changed since the page that is shown
  #searches = 0; // a reply to an earlier search is dropped
  #resizing = new ResizeObserver(() => this.#isFollowing() && this.#scroll("bottom"));

  // `page` has view(), go(changes, place) and toast(words).
  constructor(part, page) {
    this.part = part;
    this.page = page;
    const note = () => (this.#noteScrolling(), this.#sayIfPaused());
    part.addEventListener("scroll", note, { capture: true });
    document.addEventListener("selectionchange", note);
  }

  // Another page has been asked for: "top", "bottom" or "marked" says where to show it from.
  expect(place) {
    this.#expected = place;
    this.#searches++;
    $("#finder")?.removeAttribute("aria-busy");
  }

  // `lay(frozen)` puts fresh markup in the part, and returns what it held back.
  update(lay) {
    this.#noteScrolling();
    const frozen = !this.#expected && (this.#scrolledUp || this.#isSelecting()) && $("#page");
    const heldBack = lay(frozen || null);
    this.#behind = Boolean(heldBack) && !heldBack.isEqualNode(frozen);
    if (this.#expected) this.#scrolledUp = false;
    if (this.#expected || this.#isFollowing()) this.#scroll(this.#expected ?? "bottom");
    this.#expected = null;
    this.#resizing.disconnect();
    if ($("#log")) this.#resizing.observe($("#log"));
    this.#sayIfPaused();
  }

  turn(where) {
    const { task, file, start, stop } = $("#page")?.dataset ?? {};
    getSelection().removeAllRanges();
    if (where === "end") this.page.go({}, "bottom");
    else if (where === "earlier") this.page.go({ task, file, end: start }, "bottom");
    else this.page.go({ task, file, start: where === "later" ? stop : 0 }, "top");
  }

  choose(file) {
    this.page.go({ task: $("#page").dataset.task, file }, "bottom");
  }

  // From the match that is shown, or else from the page's far side. It goes round the log's end.
  async search(backward) {
    const [find, view] = [$("#find").value, this.page.view()];
    if (!find || !$("#page")) return $("#find").focus();
    const { task, file, start, stop } = $("#page").dataset;
    const mine = ++this.#searches;
    const edge = backward ? stop : Number(start) ? start - 1 : null;
    const origin = find === view.get("find") && view.has("at") ? view.get("at") : edge;
    const seek = async (from) => {
      for (;;) {
        const query = new URLSearchParams({ job: task, file, find });
        if (from !== null) query.set("from", from);
        if (backward) query.set("back", "");
        const { line, go_on_from } = JSON.parse(await ask(`/search?${query}`));
        if (go_on_from === null || mine !== this.#searches) return line;
        $("#finder")?.setAttribute("aria-busy", "true");
        this.page.toast("Searching…");
        from = go_on_from;
      }
    };
    try {
      const near = await seek(origin);
      const at = near ?? (mine === this.#searches ? await seek(null) : null);
      if (mine !== this.#searches) return;
      $("#finder")?.removeAttribute("aria-busy");
      if (at === null) return this.page.toast(`“${find}” is not in this log`);
      this.page.toast(near === null ? `Went on from the log’s ${backward ? "end" : "start"}` : "");
      this.page.go({ task, file, find, at }, "marked");
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      this.page.toast(error.message);
    }
  }

  forgetSearch() {
    $("#find").value = "";
    this.page.go({ find: null }, "bottom");
  }

  #isAtLastPage() {
    return !["start", "end", "at"].some((name) => this.page.view().has(name));
  }

  #isFollowing() {
    return this.#isAtLastPage() && !this.#scrolledUp && !this.#isSelecting();
  }

  #isSelecting() {
    const selection = getSelection();
    return !selection.isCollapsed && Boolean($("#log")?.contains(selection.anchorNode));
  }

  // Only a move upwards pauses. A window that shrinks leaves the bottom too, but moves nothing.
  #noteScrolling() {
    const log = $("#log");
    if (!log || isAtBottom(log)) this.#scrolledUp = false;
    else if (log.scrollTop < this.#top) this.#scrolledUp = true;
    this.#top = log?.scrollTop ?? 0;
  }

  #scroll(place) {
    const log = $("#log");
    if (!log) return;
    if (place === "marked") log.querySelector(".marked")?.scrollIntoView({ block: "center" });
    else log.scrollTo(0, place === "top" ? 0 : log.scrollHeight);
    this.#top = log.scrollTop;
  }

  #sayIfPaused() {
    const hasMore = this.#behind || $("#resume")?.hasAttribute("data-live");
    this.part.classList.toggle("paused", Boolean(hasMore) && !this.#isFollowing());
  }
}
