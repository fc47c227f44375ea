// What every probe reports through. Times are milliseconds since navigation began.
{
  const log = console.log.bind(console);
  const tell = (event, name, value) => log(`benchmark:${JSON.stringify([event, name, value])}`);
  const frame = () => new Promise((done) => requestAnimationFrame(() => done(performance.now())));

  window.benchmark = {
    frame,
    /** Announces a figure, so that it has a lower bound if the page is stopped. */
    start: (name, time = performance.now()) => tell("start", name, time),
    figure: (name, milliseconds) => tell("figure", name, milliseconds),
    fail: (reason) => tell("fail", null, String(reason)),
    /** Resolves with the result of `test` after the first change to the DOM that makes it true. */
    when: (test, attributeFilter = []) =>
      new Promise((done) => {
        const check = () => {
          const found = test();
          if (!found) return;
          observer.disconnect();
          done(found);
        };
        const observer = new MutationObserver(check);
        observer.observe(document, { subtree: true, childList: true, attributeFilter });
        check();
      }),
    /** The rule for all viewers: the graph is in the page, and then the next frame begins. */
    async painted() {
      this.figure("painted", await frame());
    },
    /** Each probe adds a step. They run in order. */
    steps: [],
  };

  if (window === top) {
    queueMicrotask(async () => {
      try {
        for (const step of benchmark.steps) await step();
        tell("done", null, null);
      } catch (error) {
        benchmark.fail(error);
      }
    });
  }
}
