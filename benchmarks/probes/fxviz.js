benchmark.steps.push(async () => {
  benchmark.start("painted", 0);
  const settled = () => document.querySelector("[data-fxviz-state=ready], [data-fxviz-state=error]");
  const host = await benchmark.when(settled, ["data-fxviz-state"]);
  if (host.dataset.fxvizState === "error") throw new Error("fxviz shows an error");
  await benchmark.painted();
  if (![...host.internals.surfaces].some((surface) => surface.pane.shown.value))
    throw new Error("fxviz said that it was ready before it had a picture");
});
