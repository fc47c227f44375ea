// Bundles the viewer for each host into fxviz/static.
import { createHash } from "node:crypto";
import { mkdir, readFile, rm, writeFile } from "node:fs/promises";
import { build } from "esbuild";

const shared = { bundle: true, minify: true, target: "es2022", legalComments: "eof", write: false };
const bundled = async (entry, options = {}) =>
  (await build({ ...shared, entryPoints: entry && [entry], ...options })).outputFiles[0].text;
// Calls of `h` are shorter than those of the automatic JSX runtime, and a field needs no declaration.
const compact = {
  inject: ["preact"],
  tsconfigRaw: {
    compilerOptions: {
      jsx: "react",
      jsxFactory: "h",
      jsxFragmentFactory: "Fragment",
      useDefineForClassFields: false,
    },
  },
};
const page = await readFile("js/hosts/page.html", "utf8");
const define = {
  STYLES: JSON.stringify(await bundled("js/panels/styles/index.css")),
  PAGE: JSON.stringify(page),
  "Number.POSITIVE_INFINITY": "Infinity",
  "Number.NaN": "NaN",
};
/** Declares `bundle`, which gives these hosts. Each can save a page, so that host is always among them. */
const wrapped = async (...names) => {
  const contents = `export { ${["page", ...names]} } from "./index";`;
  const stdin = { contents, resolveDir: "js/hosts" };
  const hosts = await bundled(undefined, { ...compact, stdin, define, globalName: "hosts" });
  // The brackets make engines compile the function at once, where they would first skim it.
  return `const bundle=(function(){${hosts}\nreturn hosts});`;
};

// A prebuilt extension is a module federation container: `init` is given the packages that
// JupyterLab shares, and `get` returns our plugin. That is too little to need webpack for.
const container = `(() => {${await wrapped("lab")}
let scope;
const need = async (name) => (await Object.values(scope[name])[0].get())();
(globalThis._JUPYTERLAB ??= {}).fxviz = {
  init(shared) { scope = shared; },
  async get() {
    const plugin = await bundle().lab(bundle, need);
    return () => ({ __esModule: true, default: plugin });
  },
};
})();`;
// JupyterLab lets browsers cache an extension's files for good.
const load = `static/remoteEntry.${createHash("sha256").update(container).digest("hex").slice(0, 16)}.js`;
const { name, version, description, license } = JSON.parse(await readFile("package.json", "utf8"));
const jupyterlab = { extension: true, _build: { load, extension: "./extension" } };

// The bundle holds these packages, whose licences ask that their notices go with it.
const notices = await Promise.all(
  ["preact", "@preact/signals", "@preact/signals-core"].map(
    async (bundledPackage) =>
      `${bundledPackage}\n\n${await readFile(`node_modules/${bundledPackage}/LICENSE`, "utf8")}`,
  ),
);

await rm("fxviz/static/labextension", { recursive: true, force: true });
await mkdir("fxviz/static/labextension/static", { recursive: true });
for (const [file, text] of Object.entries({
  "page.html": page,
  // Most of it runs before the first picture, so V8 is told to parse each function just once.
  "page.js": `//# allFunctionsCalledOnLoad\n${await wrapped()}bundle().page(bundle);`,
  "widget.js": `${await wrapped("widget")}export default bundle().widget(bundle);`,
  // A notebook that became a web page has a copy for each output, so it must declare no global.
  "embedded.js": `{${await wrapped("embedded")}bundle().embedded(bundle);}`,
  "headless.js": await bundled("js/hosts/headless.ts"),
  [`labextension/${load}`]: container,
  "labextension/package.json": JSON.stringify({ name, version, description, license, jupyterlab }),
  "THIRD-PARTY.txt": notices.join("\n\n"),
  "server.json": JSON.stringify({ ServerApp: { jpserver_extensions: { "fxviz.server": true } } }),
})) {
  await writeFile(`fxviz/static/${file}`, text);
}
