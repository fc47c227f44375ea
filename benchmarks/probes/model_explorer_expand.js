// Presses "Expand all layers", and stops at the worker's answer, before any of the WebGL paint.
// Until the button is pressed, the lower bound is zero.
benchmark.start("expansion", Number.MAX_SAFE_INTEGER);
benchmark.steps.push(async () => {
  const icons = () => [...document.querySelectorAll("renderer-wrapper mat-icon")];
  const button = await benchmark.when(() => icons().find((icon) => icon.textContent === "unfold_more_double"));
  // Lets the first picture's work end, so that none of it is counted.
  await new Promise((done) => setTimeout(done, 1000));
  const asking = benchmark.explorer("asked");
  button.click();
  const asked = await asking;
  benchmark.start("expansion", asked);
  benchmark.figure("expansion", (await benchmark.explorer("answered")) - asked);
});
