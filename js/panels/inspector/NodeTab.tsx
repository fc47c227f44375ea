/** All that is known of the selected node. */

import type { ComponentChildren } from "preact";
import type { Details } from "../../schema/details";
import { className, count, percent, quantity, shortModule, valueText } from "../../schema/format";
import type { Graph } from "../../schema/graph";
import type { Value } from "../../schema/wire";
import type { Shown } from "../../state/pane";
import type { Store } from "../../state/store";
import { focusOn, toggleCone } from "../actions";
import { Block } from "./Block";
import { History, WhatChanged } from "./Lineage";
import { breakable, Callout, Link, NodeLink, Row, Section, Some, useLoaded } from "./parts";
import { Lines, Place } from "./SourceTab";

/** An array's shape and checksum, which are kept for comparing graphs and tell a person nothing. */
const CHECKSUM = /^\[[\d, ]*\] crc [\da-f]{8}$/;

export interface NodeProps {
  store: Store;
  shown: Shown;
  node: number;
  details?: Details;
}

export function NodeTab({ store, shown, details }: Omit<NodeProps, "node">) {
  const node = shown.nodes.at(-1);
  if (node === undefined) return <p class="muted">Select a node to see its inputs, outputs and source.</p>;
  const { graph } = shown;
  const props = { store, shown, node, details };
  const { op, target, role, look } = graph.op(node);
  const module = graph.module(node);
  const type = className(graph.tables.scopes[graph.scope(node)]?.[2]);
  const main = store.main.shown.value;
  const cone = store.cone.value;
  const removed = main?.baseline === shown.stage && main.scene.changes?.change.from(node).kind === "removed";
  const meta = Object.entries(details?.meta(node) ?? {}).filter(([, text]) => !CHECKSUM.test(text));
  const blocks = details
    ?.blocks(node)
    .map((block, i) => <Block key={i} store={store} block={block} ofNode />);
  const { notes, kernel } = graph.mark(node);
  const [top] = details?.blocks(node) ?? [];
  const compares = top?.type === "table" && !!top.header?.length;
  // The findings above the tabs have opened the one that is about this node.
  const said = store.manifest.value.findings?.find(
    (finding) => finding.graph === shown.stage && finding.nodes?.includes(graph.id(node)),
  );
  const blocksLead =
    notes?.some(({ severity }) => severity === "error" || (compares && severity !== "info")) ||
    (!!kernel && shown.scene.tree.grouping === "kernel");
  return (
    <div key={`${shown.stage} ${node}`}>
      <h2>{breakable(op === "call_module" ? look.label : target, 26)}</h2>
      <p class="muted subtitle">
        {breakable(graph.name(node))} · {role ?? op}
        {module && " · "}
        {module && <Link onClick={() => store.find(`module:${module}`)}>{module}</Link>}
        {module && type && ` (${type})`}
      </p>
      {shown.nodes.length > 1 && (
        <Row name="Selected">
          <Some items={shown.nodes}>
            {(other) => [<NodeLink key={other} store={store} graph={graph} node={other} />, " "]}
          </Some>
        </Row>
      )}
      {main && main !== shown && (
        <Callout tone="removed" title={removed ? "Removed" : "Only on the left"}>
          <div>{`It is in ${graph.entry.name}, and has no counterpart in ${main.graph.entry.name}.`}</div>
        </Callout>
      )}
      {/* What a finding rests on comes first, as a kernel's code does, where it is seen without scrolling. */}
      {blocksLead && said && blocks}
      <Status {...props} said={said?.title} />
      {blocksLead && !said && blocks}
      <WhatChanged {...props} />
      <OddLayers {...props} />
      <div class="buttons">
        <button
          type="button"
          aria-pressed={cone === "ancestors"}
          onClick={() => toggleCone(store, "ancestors")}
        >
          Ancestors
        </button>
        <button
          type="button"
          aria-pressed={cone === "descendants"}
          onClick={() => toggleCone(store, "descendants")}
        >
          Descendants
        </button>
        {main === shown && (
          <button type="button" onClick={() => focusOn(store, store.view.peek().selected)}>
            Neighbours
          </button>
        )}
      </div>
      <Inputs {...props} />
      <Outputs {...props} />
      <History {...props} />
      <Measured {...props} />
      {!blocksLead && blocks}
      <Source {...props} />
      {meta.length > 0 && (
        <Section title="Meta">
          {meta.map(([key, text]) => (
            <Row key={key} name={key}>
              {text}
            </Row>
          ))}
        </Section>
      )}
    </div>
  );
}

function Status({ store, shown: { graph, flow, stage }, node, said }: NodeProps & { said?: string }) {
  const { status, backend, partition, reason, notes } = graph.mark(node);
  const call = partition ? graph.find(partition) : undefined;
  const name = graph.partitionName(node);
  const near =
    status === "fallback" && flow.opOf[node] >= 0 ? [...flow.reach([flow.opOf[node]], true, true, 1)] : [];
  const beside = [...new Set(near.flatMap((op) => graph.partitionName(flow.nodes[op]) ?? []))];
  const where = (
    <div>
      {backend}
      {backend && name && ", partition "}
      {call === undefined ? name : <Link onClick={() => store.select([call], stage)}>{name}</Link>}
    </div>
  );
  const unsaid = notes?.filter(({ text }) => !said || !text.startsWith(said));
  const titles = {
    delegated: "Delegated",
    fallback: "Not delegated",
    partial: "Partly delegated",
    unknown: "Delegation unknown",
  };
  return (
    <>
      {(status || call === node) && (
        <Callout tone={status ?? "delegated"} title={status ? titles[status] : "Partition"}>
          {(backend || name) && where}
          <div class="reason">
            {reason ?? (status === "fallback" && "It fell back: no backend took this op.")}
          </div>
          {beside.length > 0 && (
            <div class="muted">{`It borders ${beside.slice(0, 4).join(", ")}${beside.length > 4 ? " and more" : ""}.`}</div>
          )}
        </Callout>
      )}
      {unsaid?.map(({ title, text, severity }, i) => (
        <Callout key={i} tone={severity === "info" ? "unknown" : "note"} title={title}>
          <div>{breakable(text)}</div>
        </Callout>
      ))}
    </>
  );
}

/** How each layer round the node differs from the others of its list. */
function OddLayers({ store, shown: { graph, scene }, node }: NodeProps) {
  const { flow, tree } = scene;
  const op = flow.opOf[node] ?? -1;
  const odd =
    op < 0 ? [] : tree.around(op).filter(({ kind, differences }) => kind !== "stack" && differences.length);
  return (
    <>
      {odd.map(({ title, differences }) => (
        <Callout key={title} tone="unknown" title={`${title} differs from the layers beside it`}>
          <Some items={differences} first={4}>
            {({ op, text }, i) => (
              <p key={i}>
                <NodeLink store={store} graph={graph} node={flow.nodes[op]} />: {text}
              </p>
            )}
          </Some>
        </Callout>
      ))}
    </>
  );
}

function Inputs({ store, shown: { graph, flow }, node, details }: NodeProps) {
  const uses = graph.uses(node);
  const { outer } = graph.nesting(node);
  const link = (index: number) => {
    const used = graph.used(node, uses[index]);
    const picked = used >= 0 && uses[index][1] !== null && graph.outputs(used).length > 1;
    // Behind a partition's border or a getitem is the op that really made the value.
    const makers: number[] = [];
    if (used >= 0 && flow.opOf[used] < 0)
      flow.hiding.resolve(node, uses[index], (maker) => makers.push(maker));
    return (
      <span key={index}>
        <NodeLink store={store} graph={graph} node={used} />
        {picked && `[${uses[index][1]}]`}
        {makers.length === 1 && makers[0] !== used && graph.name(makers[0]) !== graph.name(used) && (
          <>
            {" ← "}
            <NodeLink store={store} graph={graph} node={makers[0]} />
          </>
        )}
      </span>
    );
  };
  const carried = (use: (typeof uses)[0]) => valueText(graph.outputs(graph.used(node, use))?.[use[1] ?? -1]);
  const args = details?.args(node) ?? uses.map((use, i): [string, (string | number)[]] => [use[2], [i]]);
  const weights = graph.look(node).weights ?? [];
  if (!args.length && !outer && !weights.length) return null;
  return (
    <Section title="Inputs">
      {outer && (
        <Row name="stands for" aside={carried(outer)}>
          <NodeLink store={store} graph={graph} node={graph.used(node, outer)} />
        </Row>
      )}
      {args.map(([name, pieces], i) => {
        const refs = pieces.filter((piece) => typeof piece === "number");
        return (
          <Row key={i} name={name} aside={refs.length === 1 && carried(uses[refs[0]])}>
            <Some items={pieces} first={40}>
              {(piece) => (typeof piece === "number" ? link(piece) : piece)}
            </Some>
          </Row>
        );
      })}
      {weights.map(([name, value]) => (
        <Row key={name} name={name} aside={valueText(value)} />
      ))}
    </Section>
  );
}

function facts(graph: Graph, value: Value): string {
  const symbols = new Set(String(value.shape ?? value.text).match(/[A-Za-z_]\w*/g));
  const ranges = [...symbols]
    .filter((symbol) => Object.hasOwn(graph.tables.ranges, symbol))
    .map(
      (symbol) =>
        `${symbol} in [${graph.tables.ranges[symbol][0] ?? "-∞"}, ${graph.tables.ranges[symbol][1] ?? "∞"}]`,
    );
  return [value.dtype, value.device, value.stride?.length && `stride ${value.stride.join(", ")}`, ...ranges]
    .filter(Boolean)
    .join(" · ");
}

function Outputs({ store, shown: { graph, flow, stage }, node }: NodeProps) {
  const outputs = graph.outputs(node);
  const op = flow.opOf[node];
  const hidden = graph.users(node).some((user) => flow.opOf[user] < 0);
  const beyond = op < 0 || !hidden ? [] : Array.from(flow.edgesFrom(op), (e) => flow.nodes[flow.to[e]]);
  const users = [...new Set([...graph.users(node), ...beyond])];
  const bodies = graph.subgraphs.filter(({ caller }) => caller === node);
  const row = (user: number): ComponentChildren => (
    <Row key={user} aside={shortModule(graph.module(user)) || graph.look(user).label}>
      → <NodeLink store={store} graph={graph} node={user} />
    </Row>
  );
  return (
    <>
      {outputs.length > 0 && (
        <Section title={outputs.length > 1 ? "Outputs" : "Output"}>
          <Some items={outputs}>
            {(value, i) => (
              <Row key={i} name={outputs.length > 1 ? i : undefined}>
                {valueText(value)}
                <div class="muted small">{facts(graph, value)}</div>
              </Row>
            )}
          </Some>
        </Section>
      )}
      {users.length > 0 && (
        <Section title="Users">
          <Some items={users}>{row}</Some>
        </Section>
      )}
      {bodies.length > 0 && (
        <Section title="Subgraphs">
          {bodies.map(({ body, first }) => (
            <Row key={first} aside={count(body.size, "node")}>
              <Link
                onClick={() =>
                  store.select([flow.nodes.find((n) => n >= first && n < first + body.size) ?? first], stage)
                }
              >
                {body.name}
              </Link>
            </Row>
          ))}
        </Section>
      )}
    </>
  );
}

function Measured({ store, shown, node }: NodeProps) {
  const entries = store.manifest.value.graphs[shown.stage].overlays;
  const overlays = useLoaded(
    store,
    () => Promise.all(entries.map((entry) => store.document.overlay(entry))),
    [entries],
  );
  const call = shown.graph.find(shown.graph.mark(node).partition ?? "");
  const known = (overlays ?? []).flatMap((overlay) => {
    const sharers = overlay.shared.find((nodes) => nodes.includes(node));
    const holder = [sharers?.[0], node, overlay.combine === "sum" ? call : undefined].find(
      (n) => n !== undefined && overlay.values.has(n),
    );
    const whose = sharers ? `shared by ${sharers.length} nodes` : holder !== node && "its whole partition";
    return holder === undefined ? [] : { ...overlay, holder, whose };
  });
  if (!known.length) return null;
  return (
    <Section title="Measured">
      {known.map(({ name, values, unit, combine, holder, whose, unknown }) => {
        const value = values.get(holder) as number | string;
        let total = 0;
        if (combine === "sum") for (const each of values.values()) total += each as number;
        const whole = unknown.length ? "what is known" : "all";
        return (
          <Row
            key={name}
            name={<Link onClick={() => store.change({ color: name })}>{name}</Link>}
            aside={
              whose ||
              (total > 0 && Number.isFinite(total) && `${percent((value as number) / total)} of ${whole}`)
            }
          >
            {typeof value === "number" ? quantity(value, unit) : value}
          </Row>
        );
      })}
    </Section>
  );
}

function Source({ store, node, details }: NodeProps) {
  const frame = details?.frames(node).at(-1);
  if (!frame || !details) return null;
  const where = <Place store={store} frame={frame} otherwise={() => (store.tab.value = "Source")} />;
  const { openSource } = store;
  const open = openSource && ((line: number, text: string) => openSource([frame[0], line, "", text]));
  return (
    <Section title="Source" aside={where}>
      <Lines frame={frame} details={details} around={1} choose={open} />
    </Section>
  );
}
