/** A list of any length, of which only the lines in view are in the page. */

import { useSignal } from "@preact/signals";
import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";

interface Props {
  count: number;
  /** The height of one line. */
  line: number;
  /** The line to keep in view, or -1. */
  current: number;
  /** Where given, the list goes to `current` only when this changes, and not when lines come or go. */
  follows?: unknown;
  /** Left out, the list fills its parent. */
  height?: number;
  children(index: number): ComponentChildren;
}

export function LongList({ count, line, current, follows, height, children }: Props) {
  const box = useRef<HTMLDivElement>(null);
  const scrolled = useSignal(0);
  const followed = useRef<unknown>(undefined);
  useLayoutEffect(() => {
    const element = box.current as HTMLDivElement;
    const top = current * line;
    const wanted = current >= 0 && (follows === undefined || follows !== followed.current);
    if (wanted) followed.current = follows;
    if (wanted && (top < element.scrollTop || top + line > element.scrollTop + element.clientHeight)) {
      element.scrollTop = top - element.clientHeight / 2;
    }
    scrolled.value = element.scrollTop;
  }, [current, line, count, follows]);
  const first = Math.max(0, Math.min(Math.floor(scrolled.value / line) - 4, count - 1));
  const end = Math.min(count, first + Math.ceil((height ?? innerHeight) / line) + 8);
  return (
    <div
      class="long"
      ref={box}
      style={{ height: height ?? "100%" }}
      onScroll={(event) => (scrolled.value = event.currentTarget.scrollTop)}
    >
      <div style={{ height: count * line, paddingTop: first * line }}>
        {Array.from({ length: end - first }, (_, i) => (
          <div key={first + i} style={{ height: line }}>
            {children(first + i)}
          </div>
        ))}
      </div>
    </div>
  );
}
