/** Runs a scene's build without freezing the page: in slices, and large layouts in a worker. */

import type { Layout, Problem } from "../layout/problem";
import { solve } from "../layout/solve";
import "../layout/worker";
import type { Building } from "../scene/scene";

/** A smaller problem is solved before a worker would have started. */
const WORKER_SIZE = 8000;
const SLICE_MS = 40;
/** With no picture there is nothing to answer input, and a pause would only paint the empty frame. */
const FIRST_SLICE_MS = 250;

export class Runner {
  /** The function that holds all of the viewer's code. A worker runs it, so the solver is shipped once. */
  bundle: unknown;
  private stop?: () => void;
  private hasRun = false;

  /** `progress` gets the share that is done, or NaN while that is not known. */
  constructor(private readonly progress: (done: number) => void) {}

  /** Resolves to nothing if `wanted` turns false on the way. */
  async run<T>(building: Building<T>, wanted: () => boolean): Promise<T | undefined> {
    let deadline = performance.now() + (this.hasRun ? SLICE_MS : FIRST_SLICE_MS);
    this.hasRun = true;
    let step = building.next();
    while (!step.done) {
      const problem = step.value;
      const large = problem && problem.row.length + problem.from.length > WORKER_SIZE;
      const layout = problem && (large ? await this.inWorker(problem) : solve(problem));
      if (large || performance.now() > deadline) {
        if (!large) this.progress(Number.NaN);
        await breathe();
        if (!wanted()) return undefined;
        deadline = performance.now() + SLICE_MS;
      }
      step = building.next(layout);
    }
    return step.value;
  }

  cancel(): void {
    this.stop?.();
  }

  private inWorker(problem: Problem): Promise<Layout | undefined> {
    return new Promise((resolve) => {
      const url = URL.createObjectURL(new Blob([`(${this.bundle})()`], { type: "text/javascript" }));
      let worker: Worker | undefined;
      const finish = (layout?: Layout) => {
        worker?.terminate();
        URL.revokeObjectURL(url);
        this.stop = undefined;
        resolve(layout);
      };
      this.stop = finish;
      this.progress(0.05);
      // Some hosts forbid workers. A frozen second is better than no picture.
      try {
        worker = new Worker(url);
        worker.onerror = () => finish(solve(problem));
        worker.onmessage = ({ data }) => (typeof data === "number" ? this.progress(data) : finish(data));
        worker.postMessage(problem);
      } catch {
        finish(solve(problem));
      }
    });
  }
}

/** Lets the browser paint and take input. A timer would be slowed in a background tab. */
export function breathe(): Promise<void> {
  if (typeof MessageChannel === "undefined") return Promise.resolve();
  return new Promise((resolve) => {
    const { port1, port2 } = new MessageChannel();
    port1.onmessage = () => {
      port1.close();
      resolve();
    };
    port2.postMessage(0);
  });
}
