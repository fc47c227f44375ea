/** Where each op belongs: in modules, in partitions, in kernels, and in the bodies of control flow. */

import { className } from "../schema/format";
import type { Flow } from "./flow";

export type Grouping = "module" | "partition" | "kernel" | "none";

export interface Place {
  kind: "root" | "module" | "call" | "partition" | "kernel";
  /** A module's path, or the name of a call or a body. */
  name: string;
  type: string;
  /** Which call of a module this is. */
  call: number;
  /** The path of the innermost module. */
  module: string;
  /** The node that a call or a partition stands for, or -1. */
  node: number;
  /** From the root down to this place. */
  chain: Place[];
  /** The places of the module scopes inside it, if it is the root or a body. */
  scopes?: Place[];
}

export class Places {
  readonly root: Place = { kind: "root", name: "", type: "", call: 0, module: "", node: -1, chain: [] };
  private readonly ofSubgraph: Place[] = [];
  /** The model itself gets frames only if it is called again, as in a decoding loop. */
  private readonly rootRepeats: boolean;
  private readonly ofCall = new Map<number, Place>();

  constructor(
    private readonly flow: Flow,
    private readonly grouping: Grouping,
  ) {
    this.root.chain.push(this.root);
    this.rootRepeats = flow.graph.tables.scopes.some(([, path, , call]) => !path && call > 0);
  }

  of(op: number): Place {
    if (this.grouping === "none") return this.root;
    const node = this.flow.nodes[op];
    const { graph } = this.flow;
    return graph.subgraphs.length && graph.nesting(node).bodies ? this.call(node) : this.around(node);
  }

  private around(node: number): Place {
    const { graph } = this.flow;
    const context = graph.holder[node] < 0 ? this.root : this.body(graph.holder[node]);
    if (this.grouping === "module") return this.scope(context, graph.scope(node));
    const { partition, kernel } = graph.mark(node);
    if (this.grouping === "kernel")
      return kernel ? this.tag(context, kernel.name, kernel.kind, "kernel") : context;
    // A graph that was only tagged has partitions, but no calls to them.
    const tagged = partition && graph.mark(node).status !== "partial" && graph.find(partition) === undefined;
    return tagged ? this.tag(context, partition, graph.mark(node).backend ?? "", "partition") : context;
  }

  private readonly ofTag = new Map<string, Place>();

  private tag(context: Place, name: string, type: string, kind: Place["kind"]): Place {
    const place = this.ofTag.get(name) ?? inside(context, { kind, name, type });
    this.ofTag.set(name, place);
    return place;
  }

  private call(node: number): Place {
    const { graph } = this.flow;
    let place = this.ofCall.get(node);
    if (!place) {
      const partition = graph.mark(node).partition === graph.id(node);
      const { label, caption } = graph.look(node);
      const nested = graph.nesting(node).bodies?.[0].kind === "nested";
      const name = nested ? graph.name(node) : (partition && graph.partitionName(node)) || label;
      const type = nested ? label : partition ? caption : "";
      place = inside(this.around(node), { kind: partition ? "partition" : "call", name, node, type });
      this.ofCall.set(node, place);
    }
    return place;
  }

  private body(index: number): Place {
    const { graph } = this.flow;
    if (!this.ofSubgraph[index]) {
      const { caller, body, inPlace } = graph.subgraphs[index];
      const dissolved =
        this.grouping === "module" && inPlace && graph.mark(caller).partition === graph.id(caller);
      const holder = graph.holder[caller];
      if (dissolved) this.ofSubgraph[index] = holder < 0 ? this.root : this.body(holder);
      else if (graph.nesting(caller).bodies?.length === 1) this.ofSubgraph[index] = this.call(caller);
      else this.ofSubgraph[index] = inside(this.call(caller), { kind: "call", name: body.name });
    }
    return this.ofSubgraph[index];
  }

  private scope(context: Place, index: number): Place {
    if (index < 0) return context;
    context.scopes ??= [];
    if (!context.scopes[index]) {
      const [parent, path, type, call] = this.flow.graph.tables.scopes[index];
      // Nodes in a body repeat the modules that its caller is in.
      const outside = path
        ? context.module.length >= path.length && `${context.module}.`.startsWith(`${path}.`)
        : !this.rootRepeats || context !== this.root;
      context.scopes[index] = outside
        ? context
        : inside(this.scope(context, parent ?? -1), {
            name: path || className(type) || "model",
            type: className(type),
            call,
            module: path,
          });
    }
    return context.scopes[index];
  }
}

function inside(parent: Place, fields: Partial<Place>): Place {
  const place: Place = {
    kind: fields.kind ?? "module",
    name: fields.name ?? "",
    type: fields.type ?? "",
    call: fields.call ?? 0,
    module: fields.module ?? parent.module,
    node: fields.node ?? -1,
    chain: parent.chain.slice(),
  };
  place.chain.push(place);
  return place;
}

/** A module's path as seen from inside another. */
export function relative(path: string, outer: string): string {
  if (path === outer || !outer) return path === outer ? "" : path;
  return path.startsWith(`${outer}.`) ? path.slice(outer.length + 1) : path;
}
