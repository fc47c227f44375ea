// Writes js/schema/wire.ts from the JSON Schema of the Python records. `make schema` runs it.
import { readFileSync } from "node:fs";
import { compile } from "json-schema-to-typescript";

// The generator knows tuples only by their older keyword, and would name a type for each title.
const older = (key, value) => {
  if (!value?.prefixItems) return key === "default" ? undefined : value;
  const { prefixItems, ...rest } = value;
  return { ...rest, items: prefixItems, maxItems: prefixItems.length };
};
const schema = JSON.parse(readFileSync(process.argv[2], "utf8"), older);
const bannerComment = "// Generated from fxviz/schema/codec/wire.py by `make schema`. Do not edit.";
process.stdout.write(await compile(schema, "Wire", { additionalProperties: false, bannerComment }));
