// A page that throws has failed, and is not merely slow.
addEventListener("error", (event) => benchmark.fail(event.message));
addEventListener("unhandledrejection", (event) => benchmark.fail(event.reason));

benchmark.steps.push(async () => {
  benchmark.start("painted", 0);
  await benchmark.when(() => document.querySelector("svg [class^=node-label_]"));
  await benchmark.painted();
});
