// Keeps one part of the page up to date, with one request at a time.

// After each answer, a live run waits this many times as long as the answer took, since the
// server may share its cores with the trainer.
const REST = 4;

export class Feed {
  #load; #show; #fail;
  #wanted = null;
  #shown = {};
  #busy = false;
  #restUntil = 0;
  #timer = 0;

  constructor(load, show, fail) {
    [this.#load, this.#show, this.#fail] = [load, show, fail];
  }

  /** A new `question` is asked at once, and an old one again when `version` has changed. */
  ask(question, version) {
    this.#wanted = { question, version, key: JSON.stringify(question) };
    this.#catchUp();
  }

  async #catchUp() {
    const { question, version, key } = this.#wanted;
    const began = performance.now();
    clearTimeout(this.#timer);
    if (this.#busy || (key === this.#shown.key && version === this.#shown.version)) return;
    if (key === this.#shown.key && began < this.#restUntil) {
      this.#timer = setTimeout(() => this.#catchUp(), this.#restUntil - began);
      return;
    }
    this.#busy = true;
    this.#shown = {};
    try {
      const answer = await this.#load(question);
      this.#restUntil = performance.now() + REST * (performance.now() - began);
      if (key === this.#wanted.key) {
        await this.#show(answer, question);
        this.#shown = { key, version };
      }
    } catch (error) {
      this.#shown = { key, version };
      this.#fail(error);
    }
    this.#busy = false;
    this.#catchUp();
  }
}
