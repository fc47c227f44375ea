/** What the selected node replaced, how it differs, and its history through the stages. */

import { isChange, type Link as NodeLinks } from "../../schema/change";
import { count } from "../../schema/format";
import type { Graph } from "../../schema/graph";
import { sentenceOf } from "../../schema/sentences";
import type { Store } from "../../state/store";
import { differences } from "./differences";
import type { NodeProps } from "./NodeTab";
import { Callout, NodeLink, Row, Section, Some, useLoaded } from "./parts";

/** How a link is known, in plain words. */
const EVIDENCE = {
  identity: "the same node",
  hook: "seen as the pass ran",
  from_node: "recorded by torch",
  provenance: "recorded by torch",
  debug_handle: "recorded by the lowering",
  structure: "inferred from structure",
};

export function WhatChanged({ store, shown, node, details }: NodeProps) {
  const { changes } = shown.scene;
  const { baseline: stage, graph } = shown;
  const old = useLoaded(
    store,
    async () => (stage === undefined ? undefined : store.document.details(stage)),
    [stage],
  );
  if (!changes || stage === undefined) return null;
  const { baseline } = changes;
  const own = changes.change.into(node);
  const links = new Set([own, ...(changes.byHost.get(node) ?? [])]);
  const since = `since ${baseline.entry.name}`;

  // For a fusion or a decomposition, only what comes out can be compared.
  const last = own.after.at(-1) === node ? own.before.at(-1) : undefined;
  const all =
    last !== undefined && old && details
      ? differences({ graph: baseline, details: old, node: last }, { graph, details, node }, changes.change)
      : [];
  // A module's path and arguments have nothing in common with those of the op that took its place.
  const { op } = last === undefined ? graph.op(node) : baseline.op(last);
  const alike = op !== "call_module" || op === graph.op(node).op;
  const oneForOne = alike && own.kind !== "kept" && own.before.length === 1 && own.after.length === 1;
  const differing = all.filter(({ name, before, after }) =>
    name === "output" ? before && after : oneForOne,
  );
  return (
    <>
      {[...links].map((link) => {
        if (!isChange(link)) return null;
        const sentence =
          old &&
          details &&
          sentenceOf(changes.change, link, [
            [baseline, old],
            [graph, details],
          ]);
        const gone = link.kind === "modified" ? [] : changes.replaced(link);
        const partners = link.after.filter((other) => other !== node && shown.flow.opOf[other] >= 0);
        const titles: Record<string, string> = {
          replaced: `Replaced ${count(gone.length || link.before.length, "op")}`,
          added: "Added",
          modified: "Modified",
          removed: "Removed beside it",
        };
        return (
          <Callout key={link} tone={link.kind} title={titles[link.kind]}>
            {sentence && <p class="sentence">{sentence}</p>}
            <Some items={link.kind === "replaced" && !gone.length ? link.before : gone}>
              {(other) => (
                <Row key={other} aside={baseline.op(other).target}>
                  <NodeLink store={store} graph={baseline} node={other} stage={stage} />
                </Row>
              )}
            </Some>
            {partners.length > 0 && (
              <Row name="made along with">
                <Some items={partners}>
                  {(other) => [<NodeLink key={other} store={store} graph={graph} node={other} />, " "]}
                </Some>
              </Row>
            )}
            <div class="muted small">{`${since} · ${EVIDENCE[link.evidence]}`}</div>
          </Callout>
        );
      })}
      {differing.length > 0 && (
        <Section title="Differences" aside={since}>
          {differing.map(({ name, before, after }) => (
            <Row key={name} name={name}>
              <del style={{ textDecoration: "none" }}>{before ?? "none"}</del> → <ins>{after ?? "none"}</ins>
            </Row>
          ))}
        </Section>
      )}
    </>
  );
}

interface Step {
  stage: number;
  graph: Graph;
  nodes: number[];
  link?: NodeLinks;
  /** The new target of a call that was kept under another one. */
  spelling?: string;
}

async function historyOf({ document }: Store, start: number, node: number): Promise<Step[]> {
  const telling = (links: NodeLinks[]) => links.find(({ kind }) => kind !== "kept") ?? links[0];
  const steps: Step[] = [];
  let nodes = [node];
  for (const stage of [start, ...document.ancestors(start)]) {
    if (!nodes.length) break;
    const before = document.incoming(stage)?.before;
    const change = before === undefined ? undefined : await document.change(before, stage);
    const links = change ? nodes.map((n) => change.into(n)) : [];
    steps.unshift({ stage, graph: await document.graph(stage), nodes, link: telling(links) });
    nodes = [...new Set(links.flatMap((link) => link.before))];
  }
  const pending = [{ stage: start, nodes: [node] }];
  for (const from of pending) {
    for (const { after: stage } of document.manifest.changes.filter(({ before }) => before === from.stage)) {
      const change = await document.change(from.stage, stage);
      const links = from.nodes.map((n) => change.from(n));
      const later = [...new Set(links.flatMap((link) => link.after))];
      steps.push({ stage, graph: await document.graph(stage), nodes: later, link: telling(links) });
      if (later.length) pending.push({ stage, nodes: later });
    }
  }
  // Branches were walked side by side.
  steps.sort((a, b) => a.stage - b.stage);
  for (const step of steps) {
    const { stage, graph, link } = step;
    const earlier = steps.find((other) => other.stage === document.incoming(stage)?.before);
    if (link?.kind !== "kept" || !earlier || !graph.uses(link.after[0]).length) continue;
    const { target } = graph.op(link.after[0]);
    if (target !== earlier.graph.op(link.before[0]).target) step.spelling = target;
  }
  // A long pipeline leaves most nodes alone in most passes.
  return steps.length > 8
    ? steps.filter(({ link, stage, spelling }) => link?.kind !== "kept" || spelling || stage === start)
    : steps;
}

export function History({ store, shown: { stage }, node }: NodeProps) {
  const steps = useLoaded(store, () => historyOf(store, stage, node), [stage, node]);
  if (!steps || (steps.length < 2 && !steps[0].link)) return null;
  return (
    <Section title="History">
      {steps.map(({ stage: at, graph, nodes, link, spelling }) => {
        const name = graph.entry.name.replace(`${graph.entry.path.join(" ")} `, "");
        const ops = nodes.filter((n) => graph.look(n).form === "op");
        return (
          <Row
            key={at}
            name={at === stage ? <b>{name}</b> : name}
            aside={link && `${link.kind} · ${EVIDENCE[link.evidence]}`}
          >
            <Some items={ops.length ? ops : nodes} first={5}>
              {(n) => [<NodeLink key={n} store={store} graph={graph} node={n} stage={at} />, " "]}
            </Some>
            {spelling && <span class="muted">as {spelling}</span>}
          </Row>
        );
      })}
    </Section>
  );
}
