// A frame is a move of the camera, a paint, and reading one pixel back, which forces the raster.
// Intervals between animation frames would hide everything under the screen's 17 ms.
benchmark.start("reading");
benchmark.start("fitted");
benchmark.steps.push(async () => {
  const FRAMES = 40;
  const { store, surfaces } = document.getElementById("fxviz").internals;
  const surface = [...surfaces].find(({ pane }) => pane === store.main);
  const context = surface.canvas.getContext("2d");

  async function pan(name, from) {
    const times = [];
    for (let step = 0; step < FRAMES; step++) {
      await benchmark.frame();
      const start = performance.now();
      store.main.look({ ...from, y: from.y + (step * 5) / from.scale });
      await Promise.resolve();
      surface.draw();
      context.getImageData(0, 0, 1, 1);
      times.push(performance.now() - start);
    }
    // The middle half is as robust as a median, and finer than the clock's steps of 0.1 ms.
    const middle = times.sort((a, b) => a - b).slice(FRAMES / 4, -FRAMES / 4);
    benchmark.figure(name, middle.reduce((sum, time) => sum + time) / middle.length);
  }

  // Half way down, and centred on a box, since the middle of a wide picture may be blank.
  const { picture } = store.main.shown.value;
  const { width, height } = store.main.size.value;
  let box;
  for (let x = 0; !box && x < picture.width; x += width) {
    store.main.look({ x, y: picture.height / 2, scale: 1 });
    surface.draw();
    box = surface.targets.find(({ kind }) => kind === "op");
  }
  if (box) await pan("reading", { x: box.x + (box.width - width) / 2, y: box.y, scale: 1 });
  if (!surface.targets.length) throw new Error("panned over an empty part of the picture");

  surface.canvas.focus();
  surface.canvas.dispatchEvent(new KeyboardEvent("keydown", { key: "0", bubbles: true, composed: true }));
  await benchmark.frame();
  const fitted = store.main.camera.value;
  if (fitted.scale === 1) throw new Error("the 0 key did not fit the picture");
  await pan("fitted", fitted);
});
