// One stretch of looking at a case. The server adds up the stretches, and holds the draft between them.

import { request } from "./connection.js";

const BEAT = 250; // milliseconds between reports, which is about the most that a crash can lose
const ASLEEP = 5000; // A longer gap between two beats was not spent looking.
const MOST_UNSENT = 10_000; // After this long without the server, work stops rather than be at risk.

export class Viewing {
  id = crypto.getRandomValues(new Uint32Array(3)).join("-");
  seconds = 0;
  draft = { note: "" };
  #revision = 0;
  #sent = { seconds: 0, revision: 0 };
  #sending = false;
  #timer = null;
  #tickedAt = null;
  #heardAt = null;

  /**
   * `listener.onContact(problem)` hears how each report went, and `listener.onStop(reason)` that the case must be put away.
   * A practice case has no `position`, and nothing of it is sent.
   */
  constructor(position, listener) {
    Object.assign(this, { position, listener });
  }

  get running() {
    return this.#timer !== null;
  }

  get unsent() {
    return this.position !== null && (this.#sent.revision < this.#revision || this.#sent.seconds < this.seconds);
  }

  /** Takes the case over from any other window, with its draft. */
  async claim() {
    if (this.position !== null) this.draft = (await request(this.#path, { seconds: 0 })).draft ?? this.draft;
  }

  start() {
    this.#tickedAt = this.#heardAt = performance.now();
    this.#timer = setInterval(() => this.#beat(), BEAT);
  }

  stop() {
    if (!this.running) return;
    this.#tick();
    clearInterval(this.#timer);
    this.#timer = null;
  }

  changed() {
    this.#revision++;
    this.#beat();
  }

  /** Sends the time, and the draft if it has changed. Resolves to whether this window still has the case. */
  async report(keepalive = false) {
    if (!this.unsent) return true;
    const now = { seconds: this.seconds, revision: this.#revision };
    const draft = now.revision > this.#sent.revision ? { revision: now.revision, draft: this.draft } : {};
    const { current } = await request(this.#path, { seconds: now.seconds, ...draft }, keepalive);
    this.#sent = { seconds: Math.max(now.seconds, this.#sent.seconds), revision: Math.max(now.revision, this.#sent.revision) };
    return current;
  }

  get #path() {
    return `cases/${this.position}/viewings/${this.id}`;
  }

  /** False if the computer has been asleep. */
  #tick() {
    const gap = performance.now() - this.#tickedAt;
    this.#tickedAt += gap;
    if (gap < ASLEEP) this.seconds += gap / 1000;
    return gap < ASLEEP;
  }

  async #beat() {
    if (!this.running || this.position === null) return;
    if (!this.#tick()) return this.listener.onStop("asleep");
    if (this.#tickedAt - this.#heardAt > MOST_UNSENT) return this.listener.onStop("offline");
    if (this.#sending) return;
    this.#sending = true;
    try {
      const current = await this.report();
      this.#heardAt = performance.now();
      if (this.running) current ? this.listener.onContact(null) : this.listener.onStop("elsewhere");
    } catch (problem) {
      if (this.running) this.listener.onContact(problem);
    } finally {
      this.#sending = false;
    }
  }
}
