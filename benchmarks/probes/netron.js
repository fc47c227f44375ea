// As for a returning user, who is not asked about cookies. The notice about a large graph needs
// no answer: it only offers to cancel, while the layout goes on.
document.cookie = "consent=1";

benchmark.steps.push(async () => {
  const has = (name) => document.body?.classList.contains(name);
  const message = () => document.getElementById("message-text")?.textContent ?? "";
  const stopped = () => message() && !message().includes("large graph");
  const drawn = () => has("default") && document.querySelector("#canvas .node");
  // A page that never gets as far as the file has failed, and is not merely slow.
  new PerformanceObserver((list) => {
    if (list.getEntries().some(({ name }) => name.includes("/model.pt2"))) benchmark.start("painted", 0);
  }).observe({ type: "resource" });
  await benchmark.when(() => drawn() || stopped(), ["class"]);
  if (!drawn()) throw new Error(message());
  await benchmark.painted();
});
