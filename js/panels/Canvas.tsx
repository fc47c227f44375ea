/** One pane: the picture, and the small controls that lie over it. */

import { useSignal } from "@preact/signals";
import { useLayoutEffect, useRef } from "preact/hooks";
import type { Pane } from "../state/pane";
import type { Store } from "../state/store";
import { fitAll, toggleFullScreen, zoom } from "./actions";
import { Breadcrumb } from "./Breadcrumb";
import { listen } from "./gestures";
import { Icon } from "./Icon";
import { Minimap } from "./Minimap";
import { StagePicker } from "./Stages";
import { Surface } from "./surface";

export interface Shell {
  /** Whether the viewer is the whole page, and so may take the wheel. */
  standalone: boolean;
  /** The function that holds all of the viewer's code. */
  bundle: unknown;
  surfaces: Set<Surface>;
}

export function Canvas({ store, pane, shell }: { store: Store; pane: Pane; shell: Shell }) {
  const canvas = useRef<HTMLCanvasElement>(null);
  const hints = useSignal(0);
  const split = store.view.value.split !== undefined;
  const measure = () => {
    const { clientWidth: width, clientHeight: height } = canvas.current as HTMLCanvasElement;
    store.screen.resize(pane, { width, height });
  };
  useLayoutEffect(() => {
    const element = canvas.current as HTMLCanvasElement;
    const surface = new Surface(element, store, pane);
    const ending = new AbortController();
    const { signal } = ending;
    const ownsWheel = () => shell.standalone || !!document.fullscreenElement;
    listen(surface, store, ownsWheel, () => (hints.value ||= 1), signal);
    const observer = new ResizeObserver(measure);
    observer.observe(element);
    shell.surfaces.add(surface);
    store.screen.runner.bundle = shell.bundle;
    // The window may move to a screen of another density.
    const watchDensity = () => {
      surface.draw();
      matchMedia(`(resolution: ${devicePixelRatio}dppx)`).addEventListener("change", watchDensity, {
        signal,
        once: true,
      });
    };
    watchDensity();
    return () => {
      ending.abort();
      observer.disconnect();
      surface.close();
      shell.surfaces.delete(surface);
    };
  }, [store, pane, shell]);
  // The observer would tell of a split too late for the picture that is being chosen.
  useLayoutEffect(measure, [split]);

  const isMain = pane === store.main;
  return (
    <div class="pane">
      <canvas ref={canvas} class="picture" tabIndex={0} aria-label="Graph. Press ? for the keys." />
      <div class="over top">
        {split && <StagePicker store={store} pane={pane} />}
        {isMain && <Breadcrumb store={store} />}
      </div>
      {isMain && (
        <div class="over zoom">
          <Icon name="plus" label="Zoom in" onClick={() => zoom(store, 1.25)} />
          <Icon name="minus" label="Zoom out" onClick={() => zoom(store, 0.8)} />
          <Icon name="fit" label="Fit" onClick={() => fitAll(store)} />
          <Icon
            name="full"
            label="Full screen"
            onClick={(event) => toggleFullScreen(event.currentTarget as Element)}
          />
        </div>
      )}
      <Minimap store={store} pane={pane} />
      {isMain && <Progress store={store} />}
      {hints.value > 0 && <div class="over hint">Drag to pan. Ctrl + scroll to zoom.</div>}
    </div>
  );
}

function Progress({ store }: { store: Store }) {
  const done = store.screen.progress.value;
  if (done === undefined) return null;
  return (
    <label class="over progress">
      Laying out the graph
      <progress {...(Number.isNaN(done) ? {} : { value: done })} />
    </label>
  );
}
