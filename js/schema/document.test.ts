import { expect, test } from "vitest";
import { currentSection } from "./document";
import type { Event, GraphEntry } from "./wire";

const manifest = { graphs: [{ path: ["0/0"], name: "0/0 dynamo_output_graph" } as GraphEntry] };
const place = { path: ["0/0"], title: "forward" };
const broke: Event = { kind: "graph break", text: "print" };

test("a section with events and no summary gets a summary of them", () => {
  const { accounts } = currentSection({ ...place, events: [broke] }, manifest);
  expect(accounts).toMatchObject([{ id: "0/0", events: [broke], graphs: ["0/0 dynamo_output_graph"] }]);
});

test("a section is abandoned if one of its stored events says so", () => {
  const abandoned = (events: Event[]) =>
    currentSection({ ...place, accounts: [], events }, manifest).abandoned;
  expect(abandoned([broke, { kind: "abandoned", text: "" }])).toBe(true);
  expect(abandoned([broke])).toBe(false);
});
