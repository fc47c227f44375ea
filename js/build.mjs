// Bundles the viewer for each host into fxviz/static.

import { build } from "esbuild";

const shared = { bundle: true, minify: true, target: "es2022", legalComments: "eof" };
const worker = await build({ ...shared, entryPoints: ["js/layout/worker.ts"], write: false });
const styles = await build({ ...shared, entryPoints: ["js/panels/styles/index.css"], write: false });
const define = {
  WORKER_SOURCE: JSON.stringify(worker.outputFiles[0].text),
  STYLES: JSON.stringify(styles.outputFiles[0].text),
};

for (const [host, format] of [
  ["widget", "esm"],
  ["page", "iife"],
]) {
  const outfile = `fxviz/static/${host}.js`;
  await build({ ...shared, define, format, entryPoints: [`js/hosts/${host}.ts`], outfile });
}
