/** Solves large problems off the page's thread. The build inlines this file as text. */

import type { Problem } from "./problem";
import { solve } from "./solve";

self.onmessage = ({ data }: MessageEvent<Problem>) => {
  const layout = solve(data, (done) => self.postMessage(done));
  self.postMessage(layout, { transfer: [layout.segments.buffer] });
};
