/** The window on a picture: its top left corner, and the pixels that one unit takes. */

import { READABLE } from "../scene/opening";
import type { Rect } from "../scene/picture";

export interface Camera {
  x: number;
  y: number;
  scale: number;
}

export interface Size {
  width: number;
  height: number;
}

/** A camera, with the size in pixels of the pane that it was in. */
export type Window = Camera & Size;

export const MARGIN = 16;
const UNDER_BREADCRUMB = 40;
export const LARGEST = 3;
/** A picture that is a little too wide shrinks as far as this, so that its side is not cut off. */
const NARROWEST = 0.6;

export function fitScale(picture: Size, size: Size): number {
  const across = (size.width - 2 * MARGIN) / (picture.width + 16);
  return Math.min(across, (size.height - 2 * MARGIN) / (picture.height + 8), 1.15);
}

/** All of a picture. With `focus`, no smaller than can be read, starting at the top above it. */
export function fitted(picture: Size, size: Size, focus?: number): Camera {
  const whole = fitScale(picture, size);
  const across = fitScale({ width: picture.width, height: 0 }, size);
  const scale =
    focus === undefined ? whole : Math.max(whole, across < NARROWEST ? READABLE : Math.min(across, READABLE));
  const [width, height] = [size.width / scale, size.height / scale];
  const overflows = scale > whole && picture.width > width;
  const x = overflows
    ? Math.max(-MARGIN, Math.min((focus ?? 0) - width / 2, picture.width - width + MARGIN))
    : (picture.width - width) / 2;
  return {
    x,
    y: picture.height > height - MARGIN ? -UNDER_BREADCRUMB / scale : (picture.height - height) / 2,
    scale,
  };
}

/** Zooms about a point of the screen, no further out than shows the whole picture. */
export function zoomed(
  camera: Camera,
  factor: number,
  x: number,
  y: number,
  picture: Size,
  size: Size,
): Camera {
  const least = Math.min(fitScale(picture, size) / 1.5, camera.scale, 0.25);
  const scale = Math.max(least, Math.min(camera.scale * factor, LARGEST));
  return { x: camera.x + x / camera.scale - x / scale, y: camera.y + y / camera.scale - y / scale, scale };
}

/** Moves as little as will bring a box into view, or centres it if it is far off. */
export function showing(camera: Camera, box: Rect, size: Size): Camera {
  const scale = camera.scale < 0.5 ? 0.9 : camera.scale;
  const along = (start: number, extent: number, low: number, length: number) => {
    const margin = Math.min(48 / scale, extent / 4);
    const shown = Math.min(length, extent - 2 * margin);
    if (scale === camera.scale && low >= start && low + shown <= start + extent) return start;
    const nearest = Math.max(Math.min(start, low - margin), low + shown + margin - extent);
    return scale === camera.scale && Math.abs(nearest - start) < extent / 4
      ? nearest
      : low + shown / 2 - extent / 2;
  };
  return {
    x: along(camera.x, size.width / scale, box.x, box.width),
    y: along(camera.y, size.height / scale, box.y, box.height),
    scale,
  };
}

/** Puts a box in the middle, at a scale that can be read. */
export function centred(camera: Camera, box: Rect, size: Size): Camera {
  const scale = Math.max(camera.scale, READABLE);
  const [x, y] = [box.x + box.width / 2, box.y + box.height / 2];
  return { x: x - size.width / 2 / scale, y: y - size.height / 2 / scale, scale };
}

/** Keeps some of the picture on the screen. */
export function bounded(camera: Camera, picture: Size, size: Size): Camera {
  const keep = 60 / camera.scale;
  const within = (at: number, extent: number, length: number) =>
    Math.max(keep - extent / camera.scale, Math.min(at, length - Math.min(keep, length)));
  return {
    ...camera,
    x: within(camera.x, size.width, picture.width),
    y: within(camera.y, size.height, picture.height),
  };
}
