// Model Explorer draws with WebGL, so the DOM says nothing. Its worker's messages and its draw
// calls do.
{
  localStorage.setItem("model_explorer_settings", JSON.stringify({ show_welcome_card: false }));
  const listeners = { asked: undefined, answered: undefined, drawn: undefined };
  const next = (name) => new Promise((done) => (listeners[name] = done));
  benchmark.explorer = next;

  window.Worker = class extends Worker {
    constructor(...given) {
      super(...given);
      this.addEventListener("message", (event) => {
        const time = performance.now();
        if (event.data.modelGraph) listeners.answered?.(time);
      });
    }

    postMessage(message, ...rest) {
      super.postMessage(message, ...rest);
      if (message.graph || message.modelGraphId) listeners.asked?.(performance.now());
    }
  };

  const gl = WebGL2RenderingContext.prototype;
  for (const name of ["drawArraysInstanced", "drawElementsInstanced"]) {
    const draw = gl[name];
    gl[name] = function (...given) {
      listeners.drawn?.();
      return draw.apply(this, given);
    };
  }

  benchmark.steps.push(async () => {
    const asked = await next("asked");
    // A page that never gets this far has failed, and is not merely slow.
    benchmark.start("laid out", 0);
    benchmark.start("painted", 0);
    const answered = await next("answered");
    benchmark.figure("layout", answered - asked);
    benchmark.figure("laid out", answered);
    await next("drawn");
    await benchmark.painted();
  });
}
