/** Solves large problems off the page's thread. A worker runs the whole bundle, and this part answers. */

import type { Problem } from "./problem";
import { solve } from "./solve";

if ("WorkerGlobalScope" in globalThis)
  self.onmessage = ({ data }: MessageEvent<Problem>) => {
    const layout = solve(data, (done) => self.postMessage(done));
    self.postMessage(layout, { transfer: [layout.segments.buffer] });
  };
