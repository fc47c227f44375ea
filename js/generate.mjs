// Prints TypeScript types for the JSON Schema of some Python records. `make schema` runs it.
// Its arguments are the schema's file, or - for stdin, and the Python file to name as the origin.
import { readFileSync } from "node:fs";
import { compile } from "json-schema-to-typescript";

// The generator knows tuples only by their older keyword, and would name a type for each title.
const older = (key, value) => {
  if (!value?.prefixItems) return key === "default" ? undefined : value;
  const { prefixItems, ...rest } = value;
  return { ...rest, items: prefixItems, maxItems: prefixItems.length };
};
const [file, origin = "fxviz/format/wire.py"] = process.argv.slice(2);
const schema = JSON.parse(readFileSync(file === "-" ? 0 : file, "utf8"), older);
const bannerComment = `// Generated from ${origin} by \`make schema\`. Do not edit.`;
process.stdout.write(await compile(schema, "Wire", { additionalProperties: false, bannerComment }));
