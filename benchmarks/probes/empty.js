benchmark.steps.push(async () => {
  benchmark.start("painted", 0);
  await benchmark.when(() => document.querySelector("p"));
  await benchmark.painted();
});
